package policy

import (
	"github.com/rdmanet/rdmanet/internal/engine"
	"github.com/rdmanet/rdmanet/internal/status"
)

// statusServer answers `rdmacat connections`. Each open port and stream holds it, so a
// program that has closed them all is left with no goroutine of it.
var statusServer = status.Server{Status: func() engine.Status {
	s, soft := deviceEngine.Status(), softEngine.Status()
	s.Listeners, s.Trunks = append(s.Listeners, soft.Listeners...), append(s.Trunks, soft.Trunks...)
	return s
}}
