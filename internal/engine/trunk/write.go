package trunk

import (
	"github.com/rdmanet/rdmanet/internal/engine/link"
)

// A stream has no send buffer. A write that cannot leave at once waits in one of the
// trunk's lists, and its bytes stay in the caller's memory until the link takes them. Only
// while there is no link do they go to the backlog.

// A Write is bytes on their way into the link.
type Write struct {
	Bytes []byte // what is left

	// InPlace says that Bytes is registered under Key, for the device to read.
	InPlace    bool
	Key        uint32
	DeviceOnly bool // as in link.Tail
	Stale      bool // the link that Key is for has been lost, so no more is sent

	// Filled, if set, is a slot on loan whose Body starts with Bytes. It is set to nil if
	// the link takes it.
	Filled *link.Slot
}

// sender is the sending half of a stream.
type sender struct {
	lastMessage  uint64 // that had bytes of the stream
	sendLimit    uint64 // on the total of bytes
	peerConsumed uint64 // as its last Window said
	blocked      blockedState

	write    Write
	turn     *link.Slot // that the writer is to fill, under a reservation of the link's
	mayQueue int        // as AwaitDevice was last given it
}

type blockedState uint8

const (
	notBlocked blockedState = iota
	blockedDue
	blockedSent // and no Window has come since
)

// CanWrite reports whether neither end has ended this direction.
func (s *Stream) CanWrite() bool {
	return s.ending == NotEnding && s.peerEnding < Shutdown && s.outcome == Live
}

// ShortLimit returns how many bytes WriteShort would take now.
func (s *Stream) ShortLimit() int {
	t := s.trunk
	if !s.CanWrite() || t.control.Len() > 0 || t.short.len > 0 || t.flow != flowing || !t.link.CanSend() {
		return 0
	}
	return int(min(uint64(t.link.MaxShortBody()), s.allowance()))
}

// WriteShort posts p, which is not empty, as a message of its own. It needs no Flush, and
// an error is as for that.
func (s *Stream) WriteShort(p []byte) error {
	t := s.trunk
	done, err := t.link.PostData(s.id, p)
	s.countSent(len(p), t.link.Sent())
	if len(done) > 0 && err == nil {
		t.completePosted(done)
		return t.Flush()
	}
	return err
}

// countSent counts a frame of n bytes in the message with that number.
func (s *Stream) countSent(n int, message uint64) {
	s.stats.FramesSent++
	s.stats.BytesWritten += uint64(n)
	s.trunk.out.sent += uint64(n)
	s.lastMessage, s.trunk.lastFramed = message, message
}

// BeginWrite queues w. Until EndWrite, the stream may read w's memory in any call to its trunk.
func (s *Stream) BeginWrite(w Write) {
	s.write = w
	s.trunk.place(s)
}

// Unwritten returns how many bytes of the write have yet to be taken.
func (s *Stream) Unwritten() int { return len(s.write.Bytes) }

// LacksCredit reports whether the write waits for the peer, and not for this end's device.
func (s *Stream) LacksCredit() bool {
	return s.allowance() == 0 || !s.trunk.link.HasCredit(s.list == &s.trunk.bulk)
}

// Turn returns a copy for the writer to make, if it is the stream's turn for a bulk
// message. The trunk may be used meanwhile. The writer then calls EndTurn.
func (s *Stream) Turn() (dst, src []byte) {
	if s.turn == nil {
		return nil, nil
	}
	return s.turn.Body(), s.write.Bytes[:s.nextBulkSize()]
}

func (s *Stream) nextBulkSize() int {
	return int(min(uint64(min(len(s.write.Bytes), s.trunk.link.MaxBulkBody())), s.allowance()))
}

// EndTurn sends the n bytes that have been copied, if they may still be sent.
func (s *Stream) EndTurn(n int) {
	l, slot := s.trunk.link, s.turn
	s.turn = nil
	usable := l.Owns(slot) && l.Unreserve(n)
	if usable && n > 0 && s.CanWrite() && uint64(n) <= s.allowance() {
		l.SendBulk(slot, s.id, n)
		s.advance(n, l.Sent())
	} else {
		slot.Return()
	}
	s.trunk.place(s)
}

// advance counts the next n bytes of the write as sent.
func (s *Stream) advance(n int, message uint64) {
	s.write.Bytes = s.write.Bytes[n:]
	s.countSent(n, message)
}

// EndWrite withdraws the write, and returns what is left of it.
func (s *Stream) EndWrite() Write {
	w := s.write
	s.write = Write{}
	if s.turn != nil {
		s.EndTurn(0)
	}
	s.leaveList()
	return w
}

// AwaitDevice reports whether the device has more than most bytes to send before it is done
// with the stream's. If so, the owner hears when that changes. No write may be under way.
func (s *Stream) AwaitDevice(most int) bool {
	behind := s.trunk.link.Queued(s.lastMessage) > most
	if behind {
		s.mayQueue = most
		s.trunk.leaving.push(s)
	}
	return behind
}

// LastMessage returns the number of the last message that has had bytes of the stream.
func (s *Stream) LastMessage() uint64 { return s.lastMessage }

// WriteIsStale reports whether the write is Stale.
func (s *Stream) WriteIsStale() bool { return s.write.Stale }

// WouldWrite reports whether a write of any size would get on at once.
func (s *Stream) WouldWrite() bool {
	t := s.trunk
	return s.ShortLimit() > 0 && (!t.link.PeerIsLarge() || t.bulk.len > 0 || t.link.CanSendBulk())
}

// WatchWritable has the owner told when WouldWrite may have become true.
func (s *Stream) WatchWritable() {
	if s.allowance() == 0 {
		s.noteNoAllowance()
	}
	if !s.watching && s.stats.BytesWritten < s.sendLimit { // or else a Window must come first
		s.watching = true
		s.trunk.watchers = append(s.trunk.watchers, s)
	}
}

// resume carries on after the stream's allowance has risen.
func (s *Stream) resume() {
	t := s.trunk
	switch {
	case len(s.write.Bytes) == 0:
		s.Owner.Notify(Writable)
	case s.turn == nil && (s.list == nil || s.list == &t.overLimit):
		t.place(s)
	}
}

// stopWriting keeps the rest of a write from being sent.
func (s *Stream) stopWriting() {
	if s.list != &s.trunk.leaving {
		s.leaveList()
	}
	s.Owner.Notify(Writable)
}

// place puts s at the back of the list for what its write needs next.
func (t *Trunk) place(s *Stream) {
	s.leaveList()
	switch w := &s.write; {
	case len(w.Bytes) == 0 || w.Stale || !s.CanWrite():
		s.Owner.Notify(Writable)
	case s.allowance() == 0:
		s.noteNoAllowance()
		if s.stats.BytesWritten < s.sendLimit {
			t.overLimit.push(s)
		}
	case w.InPlace || len(w.Bytes) > t.link.MaxShortBody() && t.link.PeerIsLarge():
		t.bulk.push(s)
	default:
		t.short.push(s)
	}
}
