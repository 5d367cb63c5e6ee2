package engine

import (
	"net/netip"
	"sync/atomic"

	"github.com/rdmanet/rdmanet/internal/engine/trunk"
)

// Stats counts the work of one connection and its trunk. rdmanet.Stats describes the fields.
type Stats struct {
	BytesRead, BytesWritten    uint64
	FramesReceived, FramesSent uint64
	BytesSpilled               uint64
	BytesInPlace               uint64
	Stalls, Parks              uint64
	DeviceCalls, Doorbells     uint64
	Completions, Arms          uint64
	RingBytes                  int
	Trunk                      uint64
	Stream                     uint32
	TrunkStreams               int
	Path                       string
	LinkLosses, Moves, Returns uint64
}

// Stats returns the counts so far.
func (c *Conn) Stats() Stats {
	r := c.runner
	r.mu.Lock()
	defer r.mu.Unlock()
	s, posted, polled := c.stream.Stats(), r.link.Stats(), r.callers.Stats()
	var outages outageCounts
	if r.recovery != nil {
		outages = r.recovery.counts
	}
	return Stats{
		BytesRead: s.BytesRead, BytesWritten: s.BytesWritten, FramesReceived: s.FramesReceived, FramesSent: s.FramesSent,
		BytesSpilled: s.BytesSpilled, BytesInPlace: s.BytesInPlace, Stalls: c.stalls, Parks: c.parks,
		DeviceCalls: posted.Posts + polled.Polls, Doorbells: posted.Doorbells, Completions: r.completions, Arms: polled.Arms,
		RingBytes: r.link.RingBytes(), Trunk: r.id, Stream: c.stream.ID(), TrunkStreams: r.trunk.Len(),
		Path: r.path(), LinkLosses: outages.losses, Moves: outages.moves, Returns: outages.returns,
	}
}

// Metrics counts the work of all engines. rdmanet.Metrics describes the fields.
type Metrics struct {
	Open, Trunks                 int64
	Dialed, Accepted, Refused    uint64
	Resets, Violations, Failures uint64
	Unconfirmed, Stalls          uint64
	LinkLosses, Moves, Returns   uint64
}

var metrics struct {
	open, trunks                 atomic.Int64
	dialed, accepted, refused    atomic.Uint64
	resets, violations, failures atomic.Uint64
	unconfirmed, stalls          atomic.Uint64
	losses, moves, returns       atomic.Uint64
}

// ReadMetrics returns the counts so far.
func ReadMetrics() Metrics {
	m := &metrics
	return Metrics{
		Open: m.open.Load(), Trunks: m.trunks.Load(),
		Dialed: m.dialed.Load(), Accepted: m.accepted.Load(), Refused: m.refused.Load(),
		Resets: m.resets.Load(), Violations: m.violations.Load(), Failures: m.failures.Load(),
		Unconfirmed: m.unconfirmed.Load(), Stalls: m.stalls.Load(),
		LinkLosses: m.losses.Load(), Moves: m.moves.Load(), Returns: m.returns.Load(),
	}
}

// Status lists what is open.
type Status struct {
	Listeners []ListenerStatus
	Trunks    []TrunkStatus
}

// A ListenerStatus describes a listener.
type ListenerStatus struct {
	Scope            string
	Addr             netip.AddrPort
	Waiting, Backlog int // dials that Accept has yet to return, and the places for them
}

// A TrunkStatus describes a trunk.
type TrunkStatus struct {
	ID             uint64
	Scope, Device  string
	Dialer, Shared bool
	Local, Remote  netip.AddrPort // of the link
	Streams        []StreamStatus
}

// A StreamStatus describes a stream.
type StreamStatus struct {
	ID            uint32
	State         string
	Local, Remote netip.AddrPort
	Unread        int
}

// Status describes the engine's trunks and listeners, and those of the engines made from it by With.
func (e *Engine) Status() (status Status) {
	for key := range e.listeners.Range {
		l := key.(*Listener)
		status.Listeners = append(status.Listeners, ListenerStatus{l.engine.scope, l.Addr(), l.backlog.len(), l.cfg.Backlog})
	}
	for key := range e.runners.Range {
		if t, ok := key.(*runner).status(); ok {
			status.Trunks = append(status.Trunks, t)
		}
	}
	return status
}

func (r *runner) status() (t TrunkStatus, inUse bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	t = TrunkStatus{
		ID: r.id, Scope: r.engine.scope, Device: r.ep.info.Device, Dialer: r.listener == nil, Shared: r.trunk.IsShared(),
		Local: r.info.Local, Remote: r.info.Remote,
	}
	for id, s := range r.trunk.Streams() {
		local, remote := connOf(s).addrs()
		t.Streams = append(t.Streams, StreamStatus{id, stateOf(s), local, remote, s.Unread()})
	}
	return t, r.ep.phase > handshaking && !r.life.ended
}

func stateOf(s *trunk.Stream) string {
	switch {
	case s.Ending() >= trunk.Shutdown || s.PeerEnding() >= trunk.Shutdown:
		return "closing"
	case !s.IsEstablished():
		return "opening"
	case s.Ending() == trunk.Fin || s.PeerEnding() == trunk.Fin:
		return "half-closed"
	}
	return "connected"
}
