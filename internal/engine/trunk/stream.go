package trunk

import (
	"math"
	"slices"

	"github.com/rdmanet/rdmanet/internal/engine/wire"
)

// An Owner is told what happens to a stream. It may call the stream, but not Flush.
type Owner interface{ Notify(Event) }

// An Event is news for a stream's Owner.
type Event uint8

// The events.
const (
	Readable    Event = iota // bytes or the end of the bytes have come
	Writable                 // a write has finished or has its turn, or one could start
	Requested                // the peer has opened the stream, and awaits Accept
	Answered                 // the listener has accepted the stream, which awaits Confirm
	Established              // the dialer has confirmed it
	PeerEnded                // the peer has called Shutdown
	Ended                    // it has left the trunk; Outcome says how
)

// An opening is how far a stream has got in being opened.
//
//	dialer:   openDue ─ Open ─▶ unanswered ─▶ answered ─▶ confirmDue ─ Confirm ─▶ established
//	acceptor:                   unanswered ─▶ acceptDue ─ Accept ─▶ answered ───▶ established
type opening uint8

const (
	openDue opening = iota
	unanswered
	acceptDue
	answered
	confirmDue
	established
)

// An Ending is how far one end has got in ending a stream. It only ever rises, and may
// skip steps.
type Ending uint8

// The endings. Each but the first has a frame of that name.
const (
	NotEnding Ending = iota
	Fin              // it writes no more
	Shutdown         // it reads no more either, and waits for the peer to close
	Close            // it waits for nothing
	Reset            // it has aborted the stream
)

// An Outcome says why a stream has left its trunk.
type Outcome uint8

// The outcomes.
const (
	Live       Outcome = iota // it has not
	Delivered                 // this end's Close or Reset has arrived
	PeerClosed                // the peer's Close has come
	PeerReset                 // the peer's Reset has come
	Refused                   // the trunk was retired before the stream was accepted
	Failed                    // the link has failed
)

// A Stream is one end of a byte stream. Its owner sets Owner, and the trunk the rest. The
// fields that every message uses come first, so that they share few cache lines.
type Stream struct {
	Owner Owner

	trunk      *Trunk
	id         uint32
	opening    opening
	outcome    Outcome
	ending     Ending // as the application has asked
	peerEnding Ending

	receiver
	stats Stats
	sender

	port     uint16
	told     Ending // as the peer has been told
	peerRead uint64 // bytes that the peer's application had read when it closed
	failure  error  // with Failed

	inControl bool   // the stream is in Trunk.control
	watching  bool   // and in Trunk.watchers
	awaits    uint64 // the message whose confirmation it waits for, or zero

	list       *list // that it is in, or nil
	prev, next *Stream
}

// Stats counts the work of one stream.
type Stats struct {
	BytesRead, BytesWritten    uint64
	FramesReceived, FramesSent uint64
	BytesSpilled, BytesInPlace uint64
}

// Stats returns the counts so far.
func (s *Stream) Stats() Stats { return s.stats }

// ID returns the stream's number on its trunk.
func (s *Stream) ID() uint32 { return s.id }

// Port returns the source port that the listener has given the stream. Zero says that it had none.
func (s *Stream) Port() uint16 { return s.port }

// Ending returns how far the application has got in ending the stream.
func (s *Stream) Ending() Ending { return s.ending }

// PeerEnding returns how far the peer has got.
func (s *Stream) PeerEnding() Ending { return s.peerEnding }

// PeerRead returns how many bytes the peer had read when it shut down or closed.
func (s *Stream) PeerRead() uint64 { return s.peerRead }

// Outcome returns why the stream has left its trunk, and with Failed the cause.
func (s *Stream) Outcome() (Outcome, error) { return s.outcome, s.failure }

// IsAnswered reports whether the listener has accepted the stream.
func (s *Stream) IsAnswered() bool { return s.opening > unanswered }

// IsEstablished reports whether the dialer has confirmed the stream.
func (s *Stream) IsEstablished() bool { return s.opening >= confirmDue }

// BytesArrived reports whether all that was written is known to be in the peer's memory.
func (s *Stream) BytesArrived() bool { return s.trunk.confirmed >= s.lastMessage }

// CanOpen reports whether a dialer may call Open. IDs are never used twice, so a frame
// that comes after its stream has ended can reach no other.
func (t *Trunk) CanOpen() bool {
	return t.stage == open && len(t.streams) < wire.MaxStreams && t.lastID < math.MaxUint32
}

// Open asks the listener for a stream.
func (t *Trunk) Open(s *Stream) {
	t.add(s, t.lastID+1, openDue)
	t.queueControl(s)
}

// AddFirst adds the stream that the two hellos have opened and accepted.
func (t *Trunk) AddFirst(s *Stream, port uint16) {
	t.add(s, 1, answered)
	s.port = port
	if !t.shared {
		t.Retire()
	}
}

func (t *Trunk) add(s *Stream, id uint32, state opening) {
	s.trunk, s.id, s.opening = t, id, state
	s.sendLimit, s.receiveLimit, s.window = t.out.window, uint64(t.cfg.Window), uint64(t.cfg.Window)
	t.streams[id], t.lastID = s, id
}

// Accept answers the peer's Open with the stream's source port, or with 0 if there is none.
func (s *Stream) Accept(port uint16) {
	s.port, s.opening = port, acceptDue
	s.trunk.queueControl(s)
}

// Confirm lets the listener's application have a stream that has been answered.
func (s *Stream) Confirm() {
	s.opening = confirmDue
	s.trunk.queueControl(s)
}

// End moves the stream on to an ending, unless it is that far already. From Shutdown on,
// unread bytes are dropped.
func (s *Stream) End(to Ending) {
	t := s.trunk
	switch {
	case to == Reset && s.ending == Shutdown: // the peer has been promised an orderly end
		to = Close
	case to == Shutdown && s.peerEnding == Shutdown: // there is nothing to wait for
		to = Close
	}
	if to <= s.ending || s.ending >= Close {
		return
	}
	s.ending = to
	if to >= Shutdown {
		s.CloseRead()
	}
	s.stopWriting()
	if s.outcome != Live {
		return
	}
	if to >= Close {
		t.closing++
		t.timersChanged = true
	}
	if s.opening == openDue { // the peer has not heard of it
		t.remove(s, Delivered)
		return
	}
	t.queueControl(s)
}

// remove takes s off the trunk. No frame concerns it afterwards.
func (t *Trunk) remove(s *Stream, why Outcome) {
	delete(t.streams, s.id)
	if s.ending >= Close {
		t.closing--
	}
	t.timersChanged = t.timersChanged || len(t.streams) == 0
	s.outcome = why
	s.stopWriting()
	t.forgetEnded()
	s.Owner.Notify(Ended)
}

// forgetEnded takes streams that have ended out of the queues, once they are the greater
// part. Otherwise a peer that grants no slots could make the queues grow without end.
func (t *Trunk) forgetEnded() {
	if t.control.Len()+t.awaited.Len()+len(t.watchers) < 4*len(t.streams)+64 {
		return
	}
	t.control.DeleteFunc((*Stream).hasEnded)
	t.awaited.DeleteFunc(func(a awaited) bool { return a.stream.hasEnded() })
	t.watchers = slices.DeleteFunc(t.watchers, (*Stream).hasEnded)
}

func (s *Stream) hasEnded() bool { return s.outcome != Live }

// An awaited is a message whose confirmation lets a stream get on with closing.
type awaited struct {
	stream  *Stream
	message uint64
}

// await has settle look at s once the message with that number is confirmed.
func (t *Trunk) await(s *Stream, message uint64) {
	s.awaits = message
	t.awaited.Push(awaited{s, message})
}

// settle acts on the messages that have been confirmed.
func (t *Trunk) settle() {
	if t.seen >= t.backlog.resentBy {
		t.confirmed = t.seen
	}
	for t.awaited.Len() > 0 && t.awaited.At(0).message <= t.confirmed {
		s := t.awaited.Pop().stream
		s.awaits = 0
		switch {
		case s.outcome != Live:
		case s.told >= Close:
			t.remove(s, Delivered)
		default:
			t.queueControl(s)
		}
	}
}
