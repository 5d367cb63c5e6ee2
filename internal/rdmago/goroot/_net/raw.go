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

// noDescriptor returns errNoDescriptor, or ErrClosed if fd is closed.
func (fd *netFD) noDescriptor() error {
	if err := fd.pfd.RawControl(func(uintptr) {}); err != nil {
		return err
	}
	return errNoDescriptor
}

//rdmago:replace
func (fd *netFD) dup() (*os.File, error) {
	if fd.rdma != nil || fd.rdmaListener != nil && !fd.rdmaListener.Share() {
		return nil, fd.noDescriptor()
	}
	return fd.kernelDup()
}

// Control must take it that f duplicates a listener's descriptor for a successor. Where that
// would be a dead socket, it fails while the program still has its listener.
//
//rdmago:replace
func (c *rawConn) Control(f func(uintptr)) (err error) {
	if !c.ok() || !c.fd.usesRDMA() {
		return c.kernelControl(f)
	}
	closedErr := c.kernelControl(func(socket uintptr) {
		switch fd := c.fd; {
		case fd.rdma != nil:
			err = fd.finish("control", fd.rdma.Control(int(socket), fd.family, f))
		case fd.rdmaListener.Share():
			fd.rdmaListener.Control(int(socket), f)
		default:
			err = errNoDescriptor
		}
	})
	if err != nil {
		return &OpError{Op: "raw-control", Net: c.fd.net, Addr: c.fd.laddr, Err: err}
	}
	return closedErr
}

//rdmago:replace
func (c *rawConn) Read(f func(uintptr) bool) error {
	if !c.ok() || c.fd.rdma == nil {
		return c.kernelRead(f)
	}
	if err := c.fd.finish("read", c.fd.rdma.RawRead(f)); err != nil {
		return c.fd.opError("raw-read", err)
	}
	return nil
}

//rdmago:replace
func (c *rawConn) Write(f func(uintptr) bool) error {
	if c.ok() && c.fd.rdma != nil {
		return c.fd.opError("raw-write", c.fd.noDescriptor())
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
