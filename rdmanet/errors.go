package rdmanet

import (
	"net"
	"os"
	"syscall"

	"github.com/rdmanet/rdmanet/cm"
	"github.com/rdmanet/rdmanet/internal/engine"
	"github.com/rdmanet/rdmanet/internal/transport/fabric"
)

// ErrUnavailable is matched, through [errors.Is], by every error that means
// that this host or its route to the peer has no usable RDMA.
var ErrUnavailable = fabric.ErrUnavailable

// ErrUnconfirmed is matched, through [errors.Is], by the error of a [Conn.Close]
// that does not know whether the peer has all that was written.
var ErrUnconfirmed = engine.ErrUnconfirmed

// Available returns nil if this host can use the "rdma" network. Otherwise its
// error matches [ErrUnavailable], and says what is missing and what to do.
func Available() error { return cm.Available() }

// opError gives a cause the shape that package net would.
func opError(op, network string, source, addr net.Addr, err error) error {
	if errno, bare := err.(syscall.Errno); bare { //nolint:errorlint // a wrapped errno has its context already
		call := op
		if op == "dial" {
			call = "connect"
		}
		err = os.NewSyscallError(call, errno)
	}
	return &net.OpError{Op: op, Net: network, Source: source, Addr: addr, Err: err}
}
