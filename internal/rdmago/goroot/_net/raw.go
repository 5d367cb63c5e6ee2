package net

import (
	"errors"
	"internal/poll"
	"internal/stringslite"
	"os"
	"runtime"
	"syscall"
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
	if fd.rdma != nil || fd.rdmaListener != nil && fd.rdmaListener.HasRDMA() {
		return nil, fd.noDescriptor()
	}
	return fd.kernelDup()
}

// SyscallConn succeeds over RDMA, since most callers only set socket options, and fail
// if they cannot. gRPC's transport would read through the result instead. It uses
// plain reads if it gets an error here, but not if it gets one later.
//
//rdmago:replace
func (c *TCPConn) SyscallConn() (syscall.RawConn, error) {
	if c.ok() && c.fd.rdma != nil && calledFrom("google.golang.org/grpc/internal/transport") {
		return nil, c.fd.opError("raw-read", errNoDescriptor)
	}
	return c.kernelSyscallConn()
}

// calledFrom reports whether the name of the function that called its caller has the prefix.
func calledFrom(prefix string) bool {
	var stack [1]uintptr
	frame, _ := runtime.CallersFrames(stack[:runtime.Callers(3, stack[:])]).Next()
	return stringslite.HasPrefix(frame.Function, prefix)
}

//rdmago:replace
func (c *rawConn) Read(f func(uintptr) bool) error {
	if c.ok() && c.fd.rdma != nil {
		c.fd.rdma.NoteRawRead()
		return c.fd.opError("raw-read", c.fd.noDescriptor())
	}
	return c.kernelRead(f)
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
