//go:build !linux

package handle

import (
	"syscall"

	"github.com/rdmanet/rdmanet/internal/engine"
)

// A descriptor exists on Linux alone.
type descriptor struct{}

func newDescriptor() (*descriptor, error) {
	return nil, failure(syscall.ENOTSUP, "rdmanet_fd needs Linux: use rdmanet_notify")
}

func (*descriptor) number() int                { return -1 }
func (*descriptor) set(engine.Direction, bool) {}
func (*descriptor) close()                     {}
