package trunk

import (
	"errors"
	"fmt"
	"math"

	"github.com/rdmanet/rdmanet/internal/engine/link"
	"github.com/rdmanet/rdmanet/internal/engine/wire"
)

// This file carries a trunk from one link to the next.
//
// Each end counts its position in the frames of each direction: a Data frame counts its bytes,
// and any other counts one. So a position stays the same if Data is cut differently, as it is
// for the smaller slots of a new link. There the two ends tell each other their positions, and
// each sends again from the other's.

// maxBacklog is how many bytes a trunk without a link holds before writes have to wait.
const maxBacklog = 8 << 20

// ErrCannotResend says that the peer lacks bytes that this end could not keep.
var ErrCannotResend = errors.New("bytes from a DMA-BUF, or from a file that has shrunk, were lost with the link")

// A flow says whether frames can be sent.
//
//	flowing ─ Suspend ─▶ suspended ─ Attach ─▶ attached ─ Resume ─▶ resending ─▶ flowing
type flow uint8

const (
	flowing   flow = iota
	suspended      // the link is lost
	attached       // there is a new one, and the peer has yet to give its position
	resending      // the backlog goes before all else
)

// A backlog is the frames that the peer may lack, while they cannot be sent or are being sent again.
type backlog struct {
	frames []byte
	number uint64 // that stands for a message with those of them that no link has had

	// resentBy is the last message that has had some of them. Until that is confirmed,
	// nothing is, since messages with earlier numbers may have been lost.
	resentBy uint64

	// acknowledged is the last message that the peer's process, and not only its device, is known to have.
	acknowledged uint64
}

func weight(f *wire.Frame) uint64 {
	if f.Type == wire.Data {
		return uint64(len(f.Body))
	}
	return 1
}

// Position returns how far this end has got in the peer's frames.
func (t *Trunk) Position() uint64 { return t.in.received + t.in.controls }

// Suspend is called when the link has failed, or is given up for another. Its completions may
// still be passed in, until Detach.
func (t *Trunk) Suspend() {
	t.link.Stop()
	if t.flow == suspended {
		return
	}
	t.flow = suspended
	if last := t.link.Acknowledged(); last >= t.backlog.resentBy {
		t.backlog.acknowledged = last
	} else {
		t.distrustDevice()
	}
	t.backlog.frames = append(t.link.TakeUnacknowledged(), t.backlog.frames...)
	t.backlog.number = t.link.Sent() + 1
	for _, s := range t.streams {
		if s.write.InPlace {
			s.write.Stale = true
			t.place(s)
		}
	}
}

// distrustDevice takes back what only the peer's device has confirmed, and lets nothing be
// confirmed until the backlog has been sent again. A completion queue that fails loses such
// messages, and the trunk may end before the peer has them.
func (t *Trunk) distrustDevice() {
	t.confirmed, t.backlog.resentBy = min(t.confirmed, t.backlog.acknowledged), math.MaxUint64
}

// Detach gives back the slots of the link that hold unread bytes.
func (t *Trunk) Detach() {
	t.spillHeld(func(*Piece) bool { return true })
	for len(t.held) > 0 { // a reader is copying these, and Return spills the rest
		t.unhold(t.held[0])
	}
}

// Attach puts a suspended trunk on l, which has started, and sends Resume with that body.
func (t *Trunk) Attach(l *link.Link, resume []byte) {
	l.Follow(t.link)
	t.distrustDevice()
	t.link, t.flow, t.timersChanged = l, attached, true
	slot, message := l.Begin(0)
	l.Send(slot, wire.AppendFrame(message, wire.Resume, 0, resume), false)
	l.Keep()
	t.NotifyLeaving()
}

// IsSuspended reports whether the trunk lives on without a link.
func (t *Trunk) IsSuspended() bool { return t.flow == suspended && t.stage != failed }

// AwaitsResume reports whether Attach has been called, and Resume has not.
func (t *Trunk) AwaitsResume() bool { return t.flow == attached }

// Resume starts to send again from the peer's position. An error is fatal to the trunk.
func (t *Trunk) Resume(position uint64) error {
	b, sent := &t.backlog, t.out.sent+t.out.controls
	var kept uint64
	for rest := b.frames; len(rest) > 0; {
		var f wire.Frame
		rest, _ = f.Parse(rest) // these frames are our own
		kept += weight(&f)
	}
	switch {
	case position > sent:
		return fmt.Errorf("claim to have reached position %d of %d", position, sent)
	case position < sent-kept:
		return ErrCannotResend
	}
	for arrived := position - (sent - kept); arrived > 0; {
		arrived -= b.take(int(min(arrived, maxBacklog)), nil)
	}
	t.flow, t.progressAt = resending, t.cfg.Now()
	return nil
}

// take removes the first frame, or from Data at most that many bytes. It adds what it has
// removed to m, unless that is nil, and returns its weight.
func (b *backlog) take(most int, m *outgoing) uint64 {
	var f wire.Frame
	rest, _ := f.Parse(b.frames) // these frames are our own
	left := 0
	if f.Type == wire.Data && len(f.Body) > most {
		f.Body, left = f.Body[:most], len(f.Body)-most
	}
	if m != nil {
		m.bytes = wire.AppendFrame(m.bytes, f.Type, f.Stream, f.Body)
	}
	if left > 0 { // the remainder gets a header, in place of the bytes before it
		rest = b.frames[most:]
		wire.AppendFrameHeader(rest[:0], wire.Data, f.Stream, left)
	}
	b.frames = rest
	return weight(&f)
}

// IsCaughtUp reports whether all that an outage has held up has reached the peer.
func (t *Trunk) IsCaughtUp() bool { return t.flow == flowing && t.confirmed >= t.backlog.resentBy }

// IsQuiet reports whether the trunk has open streams, and nothing to deliver.
func (t *Trunk) IsQuiet() bool {
	return len(t.streams) > 0 && t.control.Len() == 0 && t.closing == 0 && t.confirmed >= t.lastFramed
}

// workOnBacklog is what compose does while frames do not flow.
func (t *Trunk) workOnBacklog() {
	if t.flow == resending {
		t.resend()
		return
	}
	t.buffer(&t.short)
	t.buffer(&t.bulk)
}

// buffer adds the writes of the streams in waiting to the backlog, as far as their windows allow.
func (t *Trunk) buffer(waiting *list) {
	b := &t.backlog
	for range waiting.len {
		s := waiting.first
		n := int(min(uint64(min(len(s.write.Bytes), max(0, maxBacklog-len(b.frames)))), s.allowance()))
		if n > 0 && !s.write.InPlace && s.opening == established {
			b.frames = wire.AppendFrame(b.frames, wire.Data, s.id, s.write.Bytes[:n])
			s.advance(n, b.number)
		}
		t.place(s)
	}
}

// resend sends as much of the backlog as the link takes, and lets frames flow behind its end.
func (t *Trunk) resend() {
	b, l := &t.backlog, t.link
	for len(b.frames) > 0 {
		if !l.CanSend() {
			l.NoteWait(false)
			return
		}
		slot, bytes := l.Begin(len(b.frames))
		m := outgoing{bytes: bytes}
		for len(b.frames) > 0 && m.free() >= wire.MaxControlFrame {
			b.take(m.free()-wire.FrameHeaderSize, &m)
		}
		l.Send(slot, m.bytes, false)
		t.lastFramed = l.Sent()
	}
	t.flow, b.frames, b.resentBy = flowing, nil, l.Sent()
	l.Probe()
	t.settle()
}
