package fabric

import (
	"errors"
	"syscall"
)

var (
	// ErrUnavailable is matched by every error that means that this host, or
	// its route to a peer, has no usable RDMA.
	ErrUnavailable = errors.New("RDMA is unavailable")

	// ErrDisconnected says that the peer's end is gone. It looks the same
	// whether the peer closed it or was killed.
	ErrDisconnected error = syscall.ECONNRESET

	// ErrPeerFault fails a request that the peer's device took and could not carry out,
	// because of a fault on its own side.
	ErrPeerFault = Failure(syscall.ECONNABORTED, "the peer's device could not carry out a request")

	// ErrPortDown says that an endpoint's port has lost its link. That alone does not end the
	// connection, since the device repeats its packets for a while.
	ErrPortDown = Failure(syscall.ENETDOWN, "the RDMA port has gone down")

	// ErrFlushed fails work that was outstanding when the connection ended.
	ErrFlushed = errors.New("work request flushed")
)

// A RejectedError says that something listens on the port and refused the
// connection. Where nothing listens, the error is a plain ECONNREFUSED.
type RejectedError struct {
	Data []byte // the acceptor's private data; may be empty or padded with zeros
}

func (e *RejectedError) Error() string { return syscall.ECONNREFUSED.Error() }

// Unwrap returns ECONNREFUSED.
func (e *RejectedError) Unwrap() error { return syscall.ECONNREFUSED }

// Failure returns an error that matches errno and reads as errno's text
// followed by detail. Unlike a bare ETIMEDOUT it never claims to be a timeout
// or temporary, which would make callers retry on a dead connection.
func Failure(errno syscall.Errno, detail string) error { return &failure{errno, detail} }

type failure struct {
	errno  syscall.Errno
	detail string
}

func (e *failure) Error() string        { return e.errno.Error() + ": " + e.detail }
func (e *failure) Is(target error) bool { return errors.Is(e.errno, target) }
