package policy

import (
	"net"
	"os"
	"syscall"
)

// OpError gives a cause the shape that package net would.
func OpError(op, network string, source, addr net.Addr, err error) error {
	return &net.OpError{Op: op, Net: network, Source: source, Addr: addr, Err: Cause(op, err)}
}

// Cause returns what package net would put inside the *net.OpError of op.
func Cause(op string, err error) error {
	errno, bare := err.(syscall.Errno) //nolint:errorlint // a wrapped errno has its context already
	if !bare {
		return err
	}
	if op == "dial" {
		op = "connect"
	}
	return os.NewSyscallError(op, errno)
}
