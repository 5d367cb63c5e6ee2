//go:build !linux

package status

import (
	"context"
	"errors"
	"fmt"

	"github.com/rdmanet/rdmanet/internal/engine"
)

// A Server does nothing on this system, which has no abstract sockets.
type Server struct {
	Status  func() engine.Status
	Metrics func() Metrics
}

// Hold does nothing.
func (*Server) Hold() {}

// Release does nothing.
func (*Server) Release() {}

// Collect fails with [errors.ErrUnsupported].
func Collect(context.Context) ([]Reply, error) {
	return nil, fmt.Errorf("%w: only Linux lists RDMA connections", errors.ErrUnsupported)
}
