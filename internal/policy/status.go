package policy

import (
	"github.com/rdmanet/rdmanet/internal/engine"
	"github.com/rdmanet/rdmanet/internal/status"
	"github.com/rdmanet/rdmanet/internal/transport/hca"
)

// statusServer answers `rdmacat connections` and `rdmacat metrics`. Each open port and stream
// holds it, so a program that has closed them all is left with no goroutine of it. RDMANET's
// metrics=on holds it for good.
var statusServer = status.Server{Metrics: ReadMetrics, Status: func() engine.Status {
	s, soft := deviceEngine.Status(), softEngine.Status()
	s.Listeners, s.Trunks = append(s.Listeners, soft.Listeners...), append(s.Trunks, soft.Trunks...)
	return s
}}

// ReadMetrics returns the process's counts so far.
func ReadMetrics() status.Metrics {
	m := engine.ReadMetrics()
	return status.Metrics{
		Open: m.Open, Trunks: m.Trunks, PinnedBytes: hca.PinnedBytes(),
		Dialed: m.Dialed, Accepted: m.Accepted, Refused: m.Refused,
		Resets: m.Resets, ProtocolErrors: m.Violations, Failures: m.Failures,
		Unconfirmed: m.Unconfirmed, Stalls: m.Stalls,
		LinkLosses: m.LinkLosses, Moves: m.Moves, Returns: m.Returns,
		Fallbacks: status.Fallbacks{
			Unavailable: fallbacks.unavailable.Load(), Refused: fallbacks.refused.Load(),
			TimedOut: fallbacks.timedOut.Load(), Other: fallbacks.other.Load(),
		},
	}
}
