//go:build !unix

package sockets

import (
	"errors"
	"fmt"
	"syscall"
)

// SetReusePort fails.
func SetReusePort(_, _ string, _ syscall.RawConn) error {
	return fmt.Errorf("%w: this system has no SO_REUSEPORT", errors.ErrUnsupported)
}
