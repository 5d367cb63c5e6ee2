package trunk

import (
	"slices"

	"github.com/rdmanet/rdmanet/internal/engine/link"
	"github.com/rdmanet/rdmanet/internal/engine/wire"
	"github.com/rdmanet/rdmanet/internal/transport/fabric"
)

// This file decides what is sent next.

// maxPosts bounds one Flush. Where posting itself completes work, a long one-sided
// transfer could otherwise keep the owner's lock until its end.
const maxPosts = 16

// Flush posts everything that is due and can be sent. An error is fatal to the link.
func (t *Trunk) Flush() error {
	for range maxPosts {
		t.compose()
		if !t.link.HasBatch() {
			return nil
		}
		shortOfSlots := !t.link.CanSend() // which posting may free
		done, err := t.link.Post()
		t.completePosted(done)
		if err != nil || len(done) == 0 && !shortOfSlots {
			return err
		}
	}
	t.sweepSoon() // after which the owner flushes again
	return nil
}

// completePosted handles the requests that have completed while they were posted.
func (t *Trunk) completePosted(done []fabric.Completion) {
	for i := range done {
		_ = t.Complete(&done[i], t.lastHeard) // only an arrival can be at fault
	}
}

// compose fills the link's batch. Frames that open, close and grant go first. Bulk has the
// first call on the slots that it may use, and short writes have the rest.
func (t *Trunk) compose() {
	if t.flow != flowing {
		t.workOnBacklog()
	}
	for t.flow == flowing && (t.controlDue() && t.sendShort() || t.bulk.len > 0 && t.serveBulk() || t.short.len > 0 && t.sendShort()) {
		continue
	}
	if t.link.HasOwnWork() {
		before := t.link.ProbesInFlight()
		t.link.AddOwnWork(t.oneSidedReads(), t.cfg.Now)
		t.timersChanged = t.timersChanged || t.link.ProbesInFlight() != before
	}
	if t.memory != nil {
		t.memory.Post()
	}
	if len(t.watchers) > 0 && t.link.CanSend() {
		t.watchers = slices.DeleteFunc(t.watchers, (*Stream).notifyWatcher)
	}
}

// notifyWatcher reports whether s need not be watched any more.
func (s *Stream) notifyWatcher() bool {
	asked := s.allowance() > 0 || s.blocked != notBlocked // or else the owner must call WatchWritable again
	s.watching = s.CanWrite() && !s.WouldWrite() && asked
	if !s.watching {
		s.Owner.Notify(Writable)
	}
	return !s.watching
}

func (t *Trunk) oneSidedReads() int {
	if t.memory == nil {
		return 0
	}
	return t.memory.ReadsInFlight()
}

func (t *Trunk) queueControl(s *Stream) {
	if !s.inControl && s.outcome == Live {
		s.inControl = true
		t.control.Push(s)
	}
}

func (t *Trunk) controlDue() bool {
	return t.control.Len() > 0 || t.limitDue() || t.notes.Len() > 0 || t.stage == retired && (t.goawayDue || len(t.streams) == 0) ||
		t.memory != nil && t.memory.NoticeDue()
}

// An outgoing is a short message that is being filled.
type outgoing struct {
	bytes   []byte
	confirm bool // a stream waits to hear that it has arrived
}

func (m *outgoing) free() int { return cap(m.bytes) - len(m.bytes) }

// sendShort sends one message with as many waiting frames as fit, and reports whether the
// link could take one. Writes share a message only if they have had to wait anyway.
func (t *Trunk) sendShort() bool {
	if !t.link.CanSend() {
		t.link.NoteWait(false)
		return false
	}
	size := t.control.Len() * wire.FrameHeaderSize
	if s := t.short.first; s != nil {
		size += t.short.len * min(len(s.write.Bytes), t.link.MaxShortBody())
	}
	slot, bytes := t.link.Begin(size)
	m := outgoing{bytes: bytes}
	for t.controlDue() && m.free() >= wire.MaxControlFrame {
		before := len(m.bytes)
		if t.addControl(&m); len(m.bytes) > before {
			t.out.controls++
		}
	}
	if t.control.Len() == 0 { // which may hold a Confirm that bytes must follow
		t.addBytes(&m)
	}
	t.link.Send(slot, m.bytes, m.confirm)
	if len(m.bytes) > wire.HeaderSize {
		t.lastFramed = t.link.Sent()
	}
	return true
}

// addControl adds at most one of the frames that controlDue stands for.
func (t *Trunk) addControl(m *outgoing) {
	switch {
	case t.control.Len() > 0:
		s := *t.control.At(0)
		if s.outcome == Live && s.addControl(m) {
			s.stats.FramesSent++
		} else {
			t.control.Pop().inControl = false
		}
	case t.limitDue():
		t.in.limit = t.in.consumed + t.maxUnread()
		m.bytes = wire.AppendCount(m.bytes, wire.Limit, 0, t.in.limit)
	case t.notes.Len() > 0:
		f := t.notes.Pop()
		m.bytes = wire.AppendFrame(m.bytes, f.Type, 0, f.Body)
	case t.stage == retired && len(t.streams) == 0:
		t.stage = byeSent
		m.bytes = wire.AppendFrame(m.bytes, wire.Bye, 0, nil)
	case t.stage == retired && t.goawayDue:
		t.goawayDue = false
		m.bytes = wire.AppendFrame(m.bytes, wire.Goaway, 0, nil)
	default:
		start := len(m.bytes) + wire.FrameHeaderSize
		kind, n := t.memory.TakeNotice(m.bytes[start:cap(m.bytes)])
		stream := uint32(1)
		if kind >= wire.Limit {
			stream = 0
		}
		m.bytes = wire.AppendFrameHeader(m.bytes, kind, stream, n)[:start+n]
	}
}

// addControl adds the next frame that s has to send, and reports whether there was one.
func (s *Stream) addControl(m *outgoing) bool {
	switch {
	case s.opening == openDue:
		s.opening = unanswered
		m.bytes = wire.AppendFrame(m.bytes, wire.Open, s.id, nil)
	case s.opening == acceptDue:
		s.opening = answered
		m.bytes = wire.AppendAccept(m.bytes, s.id, s.port)
	case s.opening == confirmDue:
		s.opening = established
		m.bytes = wire.AppendFrame(m.bytes, wire.Confirm, s.id, nil)
	case s.windowDue():
		m.bytes = s.renewWindow(m.bytes)
	case s.blocked == blockedDue && s.ending == NotEnding:
		s.blocked = blockedSent
		m.bytes = wire.AppendFrame(m.bytes, wire.Blocked, s.id, nil)
	case s.told < s.ending && s.awaits == 0:
		return s.addEnding(m)
	default:
		return false
	}
	return true
}

var endingFrames = [...]wire.Type{Shutdown: wire.Shutdown, Close: wire.Close, Reset: wire.Reset}

// addEnding tells the peer of s.ending, and reports whether it could.
func (s *Stream) addEnding(m *outgoing) bool {
	t := s.trunk
	switch {
	case s.ending == Fin:
		m.bytes = wire.AppendFrame(m.bytes, wire.Fin, s.id, nil)

	// A peer may exit as soon as it reads EOF, and a probe behind that would go unanswered.
	// So where only a probe can confirm the bytes, it goes first.
	case s.ending == Close && !t.link.SendsProveArrival() && !s.BytesArrived():
		t.link.Probe()
		t.await(s, t.link.Sent())
		return false

	// Shutdown releases every export, and a message can overtake a read.
	case s.ending == Shutdown && t.oneSidedReads() > 0:
		return false
	default:
		m.bytes = wire.AppendCount(m.bytes, endingFrames[s.ending], s.id, s.stats.BytesRead)
	}
	s.told = s.ending
	if s.told >= Close {
		m.confirm = true
		t.await(s, t.link.Sent()+1)
	}
	return true
}

// addBytes gives each stream in t.short a frame, for as long as they fit whole.
func (t *Trunk) addBytes(m *outgoing) {
	for range t.short.len {
		s := t.short.first
		n := int(min(uint64(min(len(s.write.Bytes), t.link.MaxShortBody())), s.allowance()))
		if wire.FrameHeaderSize+n > m.free() {
			return
		}
		if n > 0 {
			m.bytes = wire.AppendFrame(m.bytes, wire.Data, s.id, s.write.Bytes[:n])
			s.advance(n, t.link.Sent()+1)
		}
		t.place(s)
	}
}

// serveBulk deals with the first stream in t.bulk, and reports whether it could.
func (t *Trunk) serveBulk() bool {
	s, l := t.bulk.first, t.link
	w, n := &s.write, s.nextBulkSize()
	switch {
	case n == 0 || !w.InPlace && !l.PeerIsLarge(): // things have changed since it was placed
	case !l.CanSendBulk() || s.opening != established:
		l.NoteWait(true)
		return false
	case w.InPlace:
		l.SendInPlace(link.Tail{Bytes: w.Bytes[:n], Key: w.Key, Stream: s.id, DeviceOnly: w.DeviceOnly, Last: n == len(w.Bytes)})
		s.advance(n, l.Sent())
		s.stats.BytesInPlace += uint64(n)
	case w.Filled != nil && l.Owns(w.Filled) && n == len(w.Bytes) && &w.Bytes[0] == &w.Filled.Body()[0]:
		l.SendBulk(w.Filled, s.id, n)
		w.Filled = nil
		s.advance(n, l.Sent())
	default:
		return t.giveTurn(s)
	}
	t.place(s)
	return true
}

// giveTurn has the writer of s fill a bulk message, and reports whether anything has changed.
func (t *Trunk) giveTurn(s *Stream) bool {
	s.turn = t.link.Lend()
	switch {
	case s.turn != nil:
		t.link.Reserve()
		s.leaveList()
		s.Owner.Notify(Writable)
	case t.link.HasBulkInFlight(): // which will free a slot
		return false
	default:
		t.short.push(s)
	}
	return true
}
