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
