package net

import (
	"errors"
	"internal/poll"
	"os"
)

// errNoDescriptor is the error of whatever needs the descriptor that carries the bytes.
var errNoDescriptor error = noDescriptorError{}

type noDescriptorError struct{}

func (noDescriptorError) Error() string {
	return "not possible over RDMA, which has no file descriptor; keep this address on TCP with RDMANET's only= or network=tcp"
}

func (noDescriptorError) Is(target error) bool { return target == errors.ErrUnsupported }

//rdmago:replace
func (fd *netFD) dup() (*os.File, error) {
	if fd.usesRDMA() {
		return nil, errNoDescriptor
	}
	return fd.kernelDup()
}

//rdmago:replace
func (c *rawConn) Read(f func(uintptr) bool) error {
	if c.ok() && c.fd.rdma != nil {
		return &OpError{Op: "raw-read", Net: c.fd.net, Source: c.fd.laddr, Addr: c.fd.raddr, Err: errNoDescriptor}
	}
	return c.kernelRead(f)
}

//rdmago:replace
func (c *rawConn) Write(f func(uintptr) bool) error {
	if c.ok() && c.fd.rdma != nil {
		return &OpError{Op: "raw-write", Net: c.fd.net, Source: c.fd.laddr, Addr: c.fd.raddr, Err: errNoDescriptor}
	}
	return c.kernelWrite(f)
}

// PollFD is how package os finds a socket for sendfile and splice. Without one, it copies.
//
//rdmago:replace
func (c *rawConn) PollFD() *poll.FD {
	if c.ok() && c.fd.usesRDMA() {
		return nil
	}
	return c.kernelPollFD()
}
