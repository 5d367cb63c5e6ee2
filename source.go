// Package source holds the library's source code for the command rdmago, which
// compiles it into other programs. It exports nothing. It stands here because a
// package can embed only the files below its own folder.
//
// The library itself is [github.com/rdmanet/rdmanet/rdmanet].
package source

import (
	"embed"

	"github.com/rdmanet/rdmanet/internal/rdmago/source"
)

//go:embed go.mod go.sum buffer cm all:internal rdmanet
var files embed.FS

func init() { source.Files = files }
