package sockets

import (
	"errors"
	"syscall"

	"github.com/rdmanet/rdmanet/internal/os/winsock"
)

// IsShortage reports whether err is for lack of descriptors or memory, and so may pass.
func IsShortage(err error) bool {
	return winsock.Is(err, syscall.EMFILE) || winsock.Is(err, syscall.ENOBUFS) || errors.Is(err, syscall.ENFILE) || errors.Is(err, syscall.ENOMEM)
}
