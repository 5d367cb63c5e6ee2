// Package source hands this module's embedded source code to rdmago.
package source

import "io/fs"

// Module is the path of this module.
const Module = "github.com/rdmanet/rdmanet"

// Files holds go.mod, go.sum and the library's packages. The package at the root of
// the module sets it when it is initialised, which keeps it out of the public API.
var Files fs.FS
