//go:build linux && cgo

package nethook

import "github.com/rdmanet/rdmanet/internal/verbs"

// The program may import rdmanet too.
func init() { verbs.UseUpperTags() }
