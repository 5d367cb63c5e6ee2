package engine

import "sync/atomic"

// Stats counts the work of one connection. rdmanet.Stats describes the fields.
type Stats struct {
	BytesRead, BytesWritten    uint64
	FramesReceived, FramesSent uint64
	BytesSpilled               uint64
	BytesInPlace               uint64
	Stalls, Parks              uint64
	DeviceCalls, Doorbells     uint64
	Completions, Arms          uint64
	RingBytes                  int
}

// Stats returns the counts so far.
func (c *Conn) Stats() Stats {
	c.mu.Lock()
	defer c.mu.Unlock()
	s, polled := c.stats, c.member.Stats()
	s.BytesRead, s.BytesWritten, s.BytesSpilled = c.rx.read, c.tx.written, c.rx.spilled
	s.FramesSent, s.RingBytes = c.tx.sealed, c.rx.ringBytes()
	s.DeviceCalls, s.Parks, s.Arms = s.DeviceCalls+polled.Polls, polled.Parks, polled.Arms
	return s
}

// Metrics counts the work of all engines. rdmanet.Metrics describes the fields.
type Metrics struct {
	Open                         int64
	Dialed, Accepted, Refused    uint64
	Resets, Violations, Failures uint64
	Unconfirmed, Stalls          uint64
}

var metrics struct {
	open                         atomic.Int64
	dialed, accepted, refused    atomic.Uint64
	resets, violations, failures atomic.Uint64
	unconfirmed, stalls          atomic.Uint64
}

// ReadMetrics returns the counts so far.
func ReadMetrics() Metrics {
	m := &metrics
	return Metrics{
		Open: m.open.Load(), Dialed: m.dialed.Load(), Accepted: m.accepted.Load(), Refused: m.refused.Load(),
		Resets: m.resets.Load(), Violations: m.violations.Load(), Failures: m.failures.Load(),
		Unconfirmed: m.unconfirmed.Load(), Stalls: m.stalls.Load(),
	}
}
