package sockets

import (
	"cmp"
	"syscall"

	"golang.org/x/sys/unix"
)

// Control calls f with the descriptor of socket, and returns the error of either.
func Control(socket syscall.Conn, f func(fd int) error) error {
	raw, err := socket.SyscallConn()
	if err != nil {
		return err
	}
	controlErr := raw.Control(func(fd uintptr) { err = f(int(fd)) })
	return cmp.Or(controlErr, err)
}

// PeerCredentials returns the kernel's word on who made the other end of a Unix socket.
func PeerCredentials(conn syscall.Conn) (peer *unix.Ucred, err error) {
	err = Control(conn, func(fd int) (err error) {
		peer, err = unix.GetsockoptUcred(fd, unix.SOL_SOCKET, unix.SO_PEERCRED)
		return err
	})
	return peer, err
}
