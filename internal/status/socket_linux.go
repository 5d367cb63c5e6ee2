package status

import (
	"cmp"
	"syscall"

	"golang.org/x/sys/unix"
)

// namePrefix starts the name of every socket. Its number is the version of the reply.
// Tests change it, so that they find only their own sockets.
var namePrefix = "@rdmanet/status/1/"

// credentials returns the kernel's word on who made the other end of a Unix socket.
func credentials(conn syscall.Conn) (peer *unix.Ucred, err error) {
	err = withDescriptor(conn, func(fd int) (err error) {
		peer, err = unix.GetsockoptUcred(fd, unix.SOL_SOCKET, unix.SO_PEERCRED)
		return err
	})
	return peer, err
}

func withDescriptor(socket syscall.Conn, f func(fd int) error) error {
	raw, err := socket.SyscallConn()
	if err != nil {
		return err
	}
	controlErr := raw.Control(func(fd uintptr) { err = f(int(fd)) })
	return cmp.Or(controlErr, err)
}
