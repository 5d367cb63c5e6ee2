//go:build linux && cgo

package nethook

import "github.com/rdmanet/rdmanet/internal/os/ibverbs"

// The program may import rdmanet too.
func init() { ibverbs.UseUpperTags() }
