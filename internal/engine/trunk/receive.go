package trunk

import (
	"errors"
	"fmt"
	"time"

	"github.com/rdmanet/rdmanet/internal/engine/link"
	"github.com/rdmanet/rdmanet/internal/engine/wire"
	"github.com/rdmanet/rdmanet/internal/transport/fabric"
)

// This file handles what the device reports: finished work, and the peer's frames.

var errNoMemory = errors.New("remote memory was not agreed on")

// Complete handles a work request that has succeeded. An error is the peer's fault, and
// is fatal to the trunk.
func (t *Trunk) Complete(done *fabric.Completion, now time.Duration) error {
	t.lastHeard = now
	switch link.KindOf(done.ID) {
	case link.KindReceive:
		return t.receive(done.Len, now)
	case link.KindMessage:
		t.link.MessageSent(done.ID)
		t.NotifyLeaving()
	case link.KindProbe:
		t.link.ProbeAnswered()
		t.timersChanged = true
	case link.KindOneSided:
		t.memory.Complete(done.ID)
		t.NoteOneSidedEnded()
	}
	t.noteConfirmed(now)
	return nil
}

// NoteOneSidedEnded is called when the device is done with some one-sided work, which a
// Shutdown may have waited for.
func (t *Trunk) NoteOneSidedEnded() {
	if s := t.streams[1]; s != nil && s.told < s.ending {
		t.queueControl(s)
	}
}

// LastHeard is when the device last reported a success.
func (t *Trunk) LastHeard() time.Duration { return t.lastHeard }

// ConfirmByTransport is the link's, and acts on the result.
func (t *Trunk) ConfirmByTransport(now time.Duration) {
	t.link.ConfirmByTransport()
	t.noteConfirmed(now)
}

// noteConfirmed counts only messages with frames as progress, so that a peer cannot keep
// a Close waiting by trading grants.
func (t *Trunk) noteConfirmed(now time.Duration) {
	confirmed := t.link.Confirmed()
	if confirmed == t.seen {
		return
	}
	if t.seen < t.lastFramed {
		t.progressAt = now
	}
	t.seen = confirmed
	t.settle()
}

// receive handles a message of n bytes.
func (t *Trunk) receive(n int, now time.Duration) error {
	frames, err := t.link.Receive(n, now)
	t.noteConfirmed(now) // first, since the peer counts a stream as ended once it has its Close
	for err == nil && len(frames) > 0 {
		var f wire.Frame
		if frames, err = f.Parse(frames); err != nil {
			break
		}
		s := t.streams[f.Stream]
		if t.flow == attached && f.Type != wire.Resume {
			err = fmt.Errorf("frame of type %d before Resume", f.Type)
			break
		}
		if s == nil || f.Type != wire.Data {
			err = t.receiveControl(s, &f)
			continue
		}
		if err = s.admit(uint64(len(f.Body))); err != nil {
			break
		}
		if len(frames) == 0 && len(f.Body) > link.SmallSlot && !s.readClosed {
			s.hold(f.Body)
			return nil
		}
		s.store(f.Body)
	}
	t.link.Recycle()
	return err
}

// receiveControl handles any frame but the Data of a live stream. s is nil unless the
// frame names one.
func (t *Trunk) receiveControl(s *Stream, f *wire.Frame) error {
	if f.Type != wire.Data && f.Type != wire.Resume {
		t.in.controls++
	}
	switch {
	case t.peerIsDone:
		return errors.New("frame after Bye")
	case f.Type == wire.Open:
		return t.receiveOpen(f.Stream)
	case f.Type == wire.Limit:
		return t.receiveLimit(f.Count())
	case f.Type == wire.Goaway && t.cfg.Dialer:
		t.Retire()
	case f.Type == wire.Bye:
		return t.receiveBye()
	case f.Type >= wire.Rekey && t.memory == nil:
		return errNoMemory
	case f.Type >= wire.Rekey:
		return t.memory.ReceiveNotice(f.Type, f.Body)
	case f.Type >= wire.Announce:
		return t.cfg.ReceiveNote(*f)
	case s != nil:
		s.stats.FramesReceived++
		return s.receiveControl(f)
	case f.Stream == 0 || f.Stream > t.lastID:
		return fmt.Errorf("frame of type %d for stream %d, which was never opened", f.Type, f.Stream)
	case f.Type == wire.Data: // it has crossed the end of its stream
		t.in.received += uint64(len(f.Body))
		t.in.consumed += uint64(len(f.Body))
	}
	return nil
}

func (t *Trunk) receiveOpen(id uint32) error {
	switch {
	case t.cfg.Dialer || id <= t.lastID || !t.shared:
		return fmt.Errorf("stream %d is opened out of turn", id)
	case len(t.streams) == wire.MaxStreams:
		return fmt.Errorf("more than %d streams", wire.MaxStreams)
	case t.stage != open: // Goaway or Bye answers it
		t.lastID = id
		return nil
	}
	s := t.cfg.NewStream()
	t.add(s, id, unanswered)
	s.stats.FramesReceived++
	s.Owner.Notify(Requested)
	return nil
}

func (t *Trunk) receiveBye() error {
	t.Retire()
	for _, s := range t.streams {
		if s.told >= Close && !t.IsCaughtUp() { // which has kept its confirmation back
			t.remove(s, Delivered)
		}
	}
	if len(t.streams) > 0 {
		return fmt.Errorf("a Bye with %d streams open", len(t.streams))
	}
	if t.peerIsDone = true; t.stage == byeSent {
		t.stage = done
	}
	return nil
}

func (s *Stream) receiveControl(f *wire.Frame) error {
	t := s.trunk
	switch {
	case f.Type == wire.Accept && t.cfg.Dialer && s.opening == unanswered:
		s.port, s.opening = f.Port(), answered
		s.Owner.Notify(Answered)
	case f.Type == wire.Confirm && !t.cfg.Dialer && s.opening == answered && s.port != 0:
		s.opening = established
		s.Owner.Notify(Established)
	case f.Type == wire.Reset:
		return s.receiveEnding(Reset, f.Count())
	case s.opening != established || f.Type == wire.Accept || f.Type == wire.Confirm:
		return fmt.Errorf("frame of type %d out of turn", f.Type)
	case f.Type == wire.Window:
		return s.receiveWindow(f.Count(), f.WindowSize())
	case f.Type == wire.Blocked:
		s.peerBlocked = true
		s.consume(0)
	case f.Type == wire.Fin:
		return s.receiveEnding(Fin, 0)
	case f.Type == wire.Shutdown:
		return s.receiveEnding(Shutdown, f.Count())
	case f.Type == wire.Close:
		return s.receiveEnding(Close, f.Count())
	case t.memory == nil:
		return errNoMemory
	default:
		return t.memory.ReceiveNotice(f.Type, f.Body)
	}
	return nil
}

func (s *Stream) receiveEnding(to Ending, peerRead uint64) error {
	switch {
	case to <= s.peerEnding, to == Reset && s.peerEnding == Shutdown:
		return errors.New("a stream is ended twice")
	case peerRead > s.stats.BytesWritten:
		return fmt.Errorf("claim to have read %d of %d bytes", peerRead, s.stats.BytesWritten)
	}
	s.peerEnding, s.peerRead = to, peerRead
	s.complete = s.complete || to != Reset
	switch to {
	case Fin:
		s.Owner.Notify(Readable)
	case Shutdown:
		s.stopWriting()
		if s.ending == Shutdown {
			s.End(Close)
		}
		s.Owner.Notify(PeerEnded)
	case Close:
		s.trunk.remove(s, PeerClosed)
	default:
		s.trunk.remove(s, PeerReset)
	}
	return nil
}
