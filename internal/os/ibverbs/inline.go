//go:build linux && cgo

package ibverbs

import (
	"errors"
	"sync/atomic"
	"syscall"
)

// inlineSizes are tried in turn, since no attribute tells a device's limit. The
// last few are the limits of erdma, siw and irdma.
var inlineSizes = [...]uint32{188, 128, 96, 80, 48, 0}

// mlx5 pins its send queue, so a work request should take no more than 256 bytes.
// Each has room for the inline bytes behind the header of the largest operation
// that the queue pair may post. If it is told which operations those are, the first
// of inlineSizes fits. Otherwise it allows for a header of 192 bytes, which leaves this.
const mlx5PlainInline = 60

// An inlineLimit is what has been learnt of the inline sizes that a device takes.
type inlineLimit struct {
	first atomic.Int32 // index of the first of inlineSizes that it may
}

// search calls create with ever smaller sizes until it makes a queue pair.
func (l *inlineLimit) search(driver Driver, create func(size uint32, listOperations bool) (ok bool, errno error)) error {
	if driver == MLX5 {
		if ok, _ := create(inlineSizes[0], true); ok {
			return nil
		}
		// Old providers refuse the list, and so does mlx4.
		if ok, errno := create(mlx5PlainInline, false); !ok {
			return failed("ibv_create_qp", errno)
		}
		return nil
	}
	for i, tooLarge := l.first.Load(), false; ; i++ {
		ok, errno := create(inlineSizes[i], false)
		if ok {
			if tooLarge {
				l.first.Store(i)
			}
			return nil
		}
		// Providers refuse a size with EINVAL, with no errno at all, or
		// with ENOMEM. That one may pass, so it is not remembered.
		tooLarge = errno == nil || errors.Is(errno, syscall.EINVAL)
		if inlineSizes[i] == 0 || !tooLarge && !errors.Is(errno, syscall.ENOMEM) {
			return failed("ibv_create_qp", errno)
		}
	}
}
