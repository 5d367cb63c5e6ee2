//go:build linux && cgo

package ibverbs

import "math/bits"

// UseUpperTags is for a second copy of this package in one process, which calls it
// before anything else. Both copies get their devices from the one librdmacm, so either
// may fetch the other's asynchronous events, and must not take their tags for its own.
func UseUpperTags() { lastTag.Store(1 << (bits.UintSize - 1)) }
