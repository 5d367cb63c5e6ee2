//go:build unix

package sockets

import (
	"cmp"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// SetReusePort is a Control function of package net that sets SO_REUSEPORT.
func SetReusePort(_, _ string, raw syscall.RawConn) (err error) {
	controlErr := raw.Control(func(fd uintptr) { err = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_REUSEPORT, 1) })
	return cmp.Or(controlErr, os.NewSyscallError("setsockopt", err))
}
