//go:build unix

package handle

import (
	"errors"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/rdmanet/rdmanet/internal/engine"
)

const errSocketNotReady = unix.EAGAIN

// setNonBlocking has nothing to do, since package net has done it.
func setNonBlocking(syscall.RawConn) error { return nil }

func readSocket(fd uintptr, p []byte) (int, error) { return unix.Read(int(fd), p) }

func writeSocket(fd uintptr, p []byte) (int, error) {
	return unix.SendmsgN(int(fd), p, nil, nil, unix.MSG_NOSIGNAL)
}

func socketOption(fd uintptr, name int) (int, error) {
	return unix.GetsockoptInt(int(fd), unix.SOL_SOCKET, name)
}

func pollSocket(fd uintptr, d engine.Direction) bool {
	fds := [1]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}
	if d == engine.Writing {
		fds[0].Events = unix.POLLOUT
	}
	for {
		if n, err := unix.Poll(fds[:], 0); !errors.Is(err, unix.EINTR) {
			return n != 0
		}
	}
}

// awaitSocket returns once the socket is ready or closed.
func awaitSocket(raw syscall.RawConn, d engine.Direction) {
	await := raw.Read
	if d == engine.Writing {
		await = raw.Write
	}
	_ = await(func(fd uintptr) bool { return pollSocket(fd, d) })
}

// portable returns errno as one of POSIX's.
func portable(errno syscall.Errno) syscall.Errno { return errno }
