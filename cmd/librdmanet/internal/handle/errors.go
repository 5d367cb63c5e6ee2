package handle

import (
	"errors"
	"net"
	"syscall"
	"time"

	"github.com/rdmanet/rdmanet/rdmanet"
)

// A codedError is an error whose errno this package has chosen.
type codedError struct {
	errno   syscall.Errno
	message string
}

func (e *codedError) Error() string { return e.message }

func failure(errno syscall.Errno, message string) error { return &codedError{errno, message} }

// ErrWouldBlock is the error of every call with a timeout of zero that could do nothing.
var ErrWouldBlock = failure(syscall.EAGAIN, "the call would block")

var errClosed = failure(syscall.EBADF, "the handle has been closed")

// errRelayed is the error of a read or an accept that belongs to the handle's socket.
var errRelayed = failure(syscall.EBUSY, "the handle has a socket, which gets all that arrives")

// notReady returns the error of a call whose timeout has passed.
func notReady(op string, timeout time.Duration) error {
	if timeout == 0 {
		return ErrWouldBlock
	}
	return failure(syscall.ETIMEDOUT, op+": the timeout has passed")
}

func isTimeout(err error) bool {
	var netErr net.Error
	return errors.As(err, &netErr) && netErr.Timeout()
}

// matched lists the errnos that the transports' errors match without wrapping them.
var matched = []syscall.Errno{
	syscall.ECONNRESET, syscall.ECONNREFUSED, syscall.ECONNABORTED, syscall.EPIPE, syscall.EPROTO, syscall.ETIMEDOUT,
	syscall.EHOSTUNREACH, syscall.ENETUNREACH, syscall.ENETDOWN, syscall.ENODEV, syscall.ENOMEM, syscall.EMFILE,
	syscall.EADDRINUSE, syscall.EADDRNOTAVAIL, syscall.EACCES, syscall.EMSGSIZE, syscall.EINVAL,
}

// Errno returns the errno that stands for err. EAGAIN and ETIMEDOUT tell a program that
// its own timeout has passed and that it may call again, so no other cause gets them.
func Errno(err error) syscall.Errno {
	var coded *codedError
	if errors.As(err, &coded) {
		return coded.errno
	}
	switch errno := causeOf(err); errno {
	case syscall.ETIMEDOUT:
		return syscall.EHOSTUNREACH
	case syscall.EAGAIN:
		return syscall.ENOMEM
	default:
		return errno
	}
}

func causeOf(err error) syscall.Errno {
	var errno syscall.Errno
	switch {
	case errors.Is(err, net.ErrClosed):
		return syscall.EBADF
	case errors.Is(err, rdmanet.ErrUnconfirmed):
		return syscall.EIO
	case errors.Is(err, rdmanet.ErrUnavailable):
		return syscall.ENODEV
	case errors.As(err, new(*net.AddrError)):
		return syscall.EINVAL
	case errors.As(err, new(*net.DNSError)):
		return syscall.ENXIO
	}
	for _, errno := range matched {
		if errors.Is(err, errno) {
			return errno
		}
	}
	switch {
	case errors.As(err, &errno):
		return portable(errno)
	case isTimeout(err):
		return syscall.ETIMEDOUT
	}
	return syscall.EIO
}
