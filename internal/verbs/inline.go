//go:build linux && cgo

package verbs

import (
	"errors"
	"sync/atomic"
	"syscall"
)

// inlineSizes are tried in turn, since no attribute tells a device's limit. The
// first is what fits a work request of 256 bytes on mlx5, whose queues are pinned.
// The last few are the limits of bnxt_re, siw and irdma.
var inlineSizes = [...]uint32{188, 128, 96, 80, 48, 0}

// An inlineLimit is what has been learnt of the inline sizes that a device takes.
type inlineLimit struct {
	first atomic.Int32 // index of the first of inlineSizes that it may
}

// search calls create with ever smaller sizes until it makes a queue pair.
func (l *inlineLimit) search(create func(size uint32) (ok bool, errno error)) error {
	for i, tooLarge := l.first.Load(), false; ; i++ {
		ok, errno := create(inlineSizes[i])
		if ok {
			if tooLarge {
				l.first.Store(i)
			}
			return nil
		}
		// Providers refuse a size with EINVAL, with no errno at all (bnxt_re), or
		// with ENOMEM. That one may pass, so it is not remembered.
		tooLarge = errno == nil || errors.Is(errno, syscall.EINVAL)
		if inlineSizes[i] == 0 || !tooLarge && !errors.Is(errno, syscall.ENOMEM) {
			return failed("rdma_create_qp", errno)
		}
	}
}
