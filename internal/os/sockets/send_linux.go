package sockets

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// Send writes the pieces to a socket with one system call, and allocates nothing for up to eight.
// If record is set, later bytes start a new TCP segment.
//
// A broken connection gives EPIPE and no SIGPIPE, which would kill a C program that has called
// into the library. unix.SendmsgBuffers could do that too, but it allocates.
func Send(fd int, pieces [][]byte, record bool) (int, error) {
	vector := make([]unix.Iovec, 0, 8)
	for _, p := range pieces {
		piece := unix.Iovec{Base: unsafe.SliceData(p)}
		piece.SetLen(len(p))
		vector = append(vector, piece)
	}
	message, flags := unix.Msghdr{Iov: unsafe.SliceData(vector)}, uintptr(unix.MSG_NOSIGNAL)
	message.SetIovlen(len(vector))
	if record {
		flags |= unix.MSG_EOR
	}
	n, _, errno := unix.Syscall(unix.SYS_SENDMSG, uintptr(fd), uintptr(unsafe.Pointer(&message)), flags)
	if errno != 0 {
		return 0, errno
	}
	return int(n), nil
}

// A SendWatch finds out when TCP has transmitted all that was written to a socket. The zero value is ready.
type SendWatch struct{ waiting bool }

// AllSent reports whether it has. If not, the socket becomes writable only once it has.
func (w *SendWatch) AllSent(fd int) bool {
	unsent, _ := unix.IoctlGetInt(fd, unix.SIOCOUTQNSD) // it fails only on a listener
	sent := unsent == 0
	if !sent {
		if !w.waiting {
			w.waiting = unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT, 1) == nil
		}
		// A poll that finds the socket unwritable makes the kernel report the change. A
		// connection that has failed has an event too, and nothing more to wait for.
		fds := [1]unix.PollFd{{Fd: int32(fd), Events: unix.POLLOUT}}
		_, _ = unix.Poll(fds[:], 0) // even if it is interrupted, it has looked once
		sent = fds[0].Revents != 0
	}
	if sent && w.waiting {
		w.waiting = unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT, 0) != nil // 0 is the system's default
	}
	return sent
}
