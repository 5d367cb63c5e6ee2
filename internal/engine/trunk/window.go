package trunk

import (
	"errors"
	"fmt"

	"github.com/rdmanet/rdmanet/internal/engine/wire"
)

// Two limits bound the bytes that a peer can make this end hold. Each stream has a window,
// and the trunk has a limit for all streams together. So that streams which are never read
// cannot stall the others by using up that limit, each may always have a small part of its
// first window unread. That part is its reserve.

// reserveOf returns the reserve of a stream whose first window has that size.
func reserveOf(window uint64) uint64 { return window / 64 }

// outflow is what the peer allows all streams together to send.
type outflow struct {
	window, windows uint64 // as in its hello
	sent, limit     uint64
	controls        uint64 // frames other than Data, for the position
}

// inflow is the same for the bytes that arrive.
type inflow struct {
	received, consumed uint64 // consumed bytes have been read or dropped
	limit              uint64 // as the peer was last told
	controls           uint64
}

func (t *Trunk) maxUnread() uint64 { return uint64(t.cfg.Window) * uint64(t.cfg.Windows) }

// limitDue reports whether the trunk's limit can rise by enough to be worth a frame.
func (t *Trunk) limitDue() bool { return t.in.consumed+t.maxUnread()-t.in.limit >= t.maxUnread()/16 }

// allowance is how many more bytes s may send.
func (s *Stream) allowance() uint64 {
	out, sent := &s.trunk.out, s.stats.BytesWritten
	byWindow := s.sendLimit - sent
	if out.sent+byWindow <= out.limit {
		return byWindow
	}
	byTrunk := max(out.limit, out.sent) - out.sent
	byReserve := max(s.peerConsumed+reserveOf(out.window), sent) - sent
	return min(byWindow, max(byTrunk, byReserve))
}

// noteNoAllowance asks the peer for a Window if s has used up its reserve. A full window
// needs no such request, since the peer renews it by itself.
func (s *Stream) noteNoAllowance() {
	if s.stats.BytesWritten < s.sendLimit && s.blocked == notBlocked {
		s.blocked = blockedDue
		s.trunk.queueControl(s)
	}
}

// receiveWindow takes a Window frame. An error is the peer's fault.
func (s *Stream) receiveWindow(consumed, size uint64) error {
	if consumed < s.peerConsumed || consumed > s.stats.BytesWritten || size > wire.MaxWindow {
		return fmt.Errorf("window of %d bytes behind %d, of %d sent", size, consumed, s.stats.BytesWritten)
	}
	s.peerConsumed, s.sendLimit, s.blocked = consumed, max(s.sendLimit, consumed+size), notBlocked
	s.resume()
	return nil
}

// receiveLimit takes a Limit frame. An error is the peer's fault.
func (t *Trunk) receiveLimit(limit uint64) error {
	if limit <= t.out.limit || limit > t.out.sent+t.out.window*t.out.windows {
		return fmt.Errorf("limit goes from %d to %d, with %d bytes sent", t.out.limit, limit, t.out.sent)
	}
	t.out.limit = limit
	for range t.overLimit.len {
		t.place(t.overLimit.first)
	}
	return nil
}

// admit counts n bytes that have come for s. An error is the peer's fault.
func (s *Stream) admit(n uint64) error {
	t := s.trunk
	s.received += n
	t.in.received += n
	s.stats.FramesReceived++
	switch {
	case s.opening != established || s.peerEnding != NotEnding:
		return errors.New("bytes before the start of their stream, or after its end")
	case s.received > s.receiveLimit:
		return fmt.Errorf("bytes beyond the stream's limit of %d", s.receiveLimit)
	case t.in.received > t.in.limit && s.received > s.toldConsumed+reserveOf(uint64(t.cfg.Window)):
		return fmt.Errorf("bytes beyond the trunk's limit of %d", t.in.limit)
	}
	return nil
}

// consume counts n bytes that have been read or dropped.
func (s *Stream) consume(n uint64) {
	s.consumed += n
	s.trunk.in.consumed += n
	if s.windowDue() {
		s.trunk.queueControl(s)
	}
}

// windowDue reports whether less than half of the window is left, or the peer is
// blocked and all that it has sent is consumed.
func (s *Stream) windowDue() bool {
	wanted := s.receiveLimit-s.consumed < s.window/2 || s.peerBlocked && s.consumed == s.received
	return wanted && s.peerEnding == NotEnding && s.ending < Shutdown
}

// renewWindow appends a Window frame. A stream on a long, fast path gets enough to fill the ring.
func (s *Stream) renewWindow(message []byte) []byte {
	t := s.trunk
	s.window = max(uint64(t.cfg.Window), s.leastWindow, min(2*uint64(t.link.LargeRingBytes()), 8*uint64(t.cfg.Window)))
	s.receiveLimit = max(s.receiveLimit, s.consumed+s.window)
	s.toldConsumed, s.peerBlocked = s.consumed, false
	return wire.AppendWindow(message, s.id, s.consumed, s.window)
}

// SetLeastWindow keeps the stream's window at n bytes or more.
func (s *Stream) SetLeastWindow(n uint64) {
	s.leastWindow, s.window = n, max(s.window, n)
	s.consume(0)
}
