// Package trunk carries many byte streams in the messages of one link at a time. It opens and
// closes them, keeps each within its window, lets them take turns, and sends again what a
// failed link has lost.
//
// A [Trunk] and its [Stream]s are one state machine, which never locks or waits. Its owner
// serialises the calls, passes in completions and timeouts, and calls Flush after anything
// else. Each stream's [Owner] hears when a call that could do nothing is worth repeating.
package trunk

import (
	"time"

	"github.com/rdmanet/rdmanet/internal/engine/link"
	"github.com/rdmanet/rdmanet/internal/engine/wire"
	"github.com/rdmanet/rdmanet/internal/fifo"
)

// Config describes a trunk.
type Config struct {
	Link   *link.Link
	Dialer bool
	Now    func() time.Duration // a monotonic clock that starts above zero

	// Window is how many bytes each stream may be sent ahead of its reader, and Windows
	// how many times that all streams together may.
	Window, Windows int

	// NewStream returns a stream with an Owner, for each that the peer opens.
	NewStream func() *Stream

	// ReceiveNote handles the frames from Announce to Address, which are the owner's. An
	// error is fatal to the trunk.
	ReceiveNote func(wire.Frame) error
}

// Memory is the remote memory of a trunk that has only one stream. *onesided.Memory is one.
type Memory interface {
	NoticeDue() bool
	TakeNotice(body []byte) (wire.Type, int)
	ReceiveNotice(t wire.Type, body []byte) error
	Post()
	Complete(id uint64)
	ReadsInFlight() int
}

// A stage is how far a trunk has got towards its end. It only ever rises.
type stage uint8

const (
	open    stage = iota // the dialer may open streams
	retired              // no more are opened, and Bye follows the last one's end
	byeSent              // by this end, which waits for the peer's Bye or disconnect
	done                 // the peer's Bye has followed this end's
	failed
)

// A Trunk is one end of a trunk.
type Trunk struct {
	cfg    Config
	link   *link.Link
	memory Memory // nil without remote memory

	shared     bool
	stage      stage
	flow       flow
	goawayDue  bool
	peerIsDone bool                   // its Bye has come
	notes      fifo.Queue[wire.Frame] // to send for the owner
	streams    map[uint32]*Stream     // those that frames can still concern
	lastID     uint32                 // of the newest stream
	closing    int                    // of those, how many the application has closed

	// What streams wait for. A stream is in at most one of the lists.
	control   fifo.Queue[*Stream] // to send a frame other than Data
	short     list                // to send bytes in a short message
	bulk      list                // to send bytes in a bulk message
	overLimit list                // for the trunk's limit to rise
	leaving   list                // for the device to finish sending their bytes
	watchers  []*Stream           // to be told when they could write
	awaited   fifo.Queue[awaited] // for a message to be confirmed

	out        outflow
	in         inflow
	held       []*Piece      // bytes that lie in slots of the ring
	sweepAt    time.Duration // when they are next looked at
	lastFramed uint64        // the last message that had frames
	seen       uint64        // the last that the link has confirmed
	confirmed  uint64        // the last up to which all frames are known to have arrived
	backlog    backlog
	progressAt time.Duration
	lastHeard  time.Duration

	// timersChanged says that something may have come due sooner than the owner knows.
	timersChanged bool
}

// New returns a trunk without streams.
func New(cfg Config) *Trunk {
	t := &Trunk{cfg: cfg, link: cfg.Link, streams: map[uint32]*Stream{}}
	t.in.limit = t.maxUnread()
	return t
}

// Agree takes in the peer's hello. shared says that the trunk may have more streams than
// its first. memory is nil unless both ends have offered it.
func (t *Trunk) Agree(peer wire.Hello, shared bool, memory Memory) {
	t.shared, t.memory = shared, memory
	t.out = outflow{window: uint64(peer.Window), windows: uint64(peer.Windows)}
	t.out.limit = t.out.window * t.out.windows
}

// IsShared reports whether the trunk may have more streams than its first.
func (t *Trunk) IsShared() bool { return t.shared }

// Len returns the number of streams that have not ended.
func (t *Trunk) Len() int { return len(t.streams) }

// Streams returns those streams by their IDs. The caller must not change the map.
func (t *Trunk) Streams() map[uint32]*Stream { return t.streams }

// OnlyClosing reports whether there are streams, and the application has closed them all.
func (t *Trunk) OnlyClosing() bool { return t.closing > 0 && t.closing == len(t.streams) }

// ProgressAt is when frames were last found to have reached the peer.
func (t *Trunk) ProgressAt() time.Duration { return t.progressAt }

// Retire ends the opening of streams. The trunk ends behind the last one.
func (t *Trunk) Retire() {
	if t.stage != open {
		return
	}
	t.stage, t.goawayDue, t.timersChanged = retired, !t.cfg.Dialer && t.shared, true
	for _, s := range t.streams {
		if s.opening <= unanswered {
			t.remove(s, Refused)
		}
	}
}

// SendNote queues one of the frames that are the owner's.
func (t *Trunk) SendNote(kind wire.Type, body []byte) {
	if t.stage < byeSent {
		t.notes.Push(wire.Frame{Type: kind, Body: body})
	}
}

// NotesDue returns how many such frames have yet to be sent.
func (t *Trunk) NotesDue() int { return t.notes.Len() }

// IsRetired reports whether no more streams can be opened.
func (t *Trunk) IsRetired() bool { return t.stage >= retired }

// IsSpent reports whether the trunk is retired, and has no streams left.
func (t *Trunk) IsSpent() bool { return t.IsRetired() && len(t.streams) == 0 }

// PeerSaidBye reports whether a disconnect can lose nothing at either end.
func (t *Trunk) PeerSaidBye() bool { return t.peerIsDone }

// IsDone reports whether it falls to this end to disconnect, since the peer has answered its Bye.
func (t *Trunk) IsDone() bool { return t.stage == done }

// Fail ends every stream, since the link is gone. Bytes that have arrived stay readable.
func (t *Trunk) Fail(cause error) {
	t.stage = failed
	t.link.Stop()
	t.Detach()
	for _, s := range t.streams {
		s.failure = cause
		t.remove(s, Failed)
	}
	t.control, t.awaited, t.backlog.frames = fifo.Queue[*Stream]{}, fifo.Queue[awaited]{}, nil
}

// NotifyLeaving tells the writers that wait for the device to look again. It is called
// when the device has failed a message, or has stopped.
func (t *Trunk) NotifyLeaving() {
	for s := t.leaving.first; s != nil; {
		next := s.next
		if t.link.Queued(s.lastMessage) <= s.mayQueue {
			s.leaveList()
			s.Owner.Notify(Writable)
		}
		s = next
	}
}

// TimersChanged reports whether a timeout may have come nearer since the last call.
func (t *Trunk) TimersChanged() bool {
	changed := t.link.HasBorrowed() || t.timersChanged
	t.timersChanged = false
	return changed
}

// NextTimeout is when Timeout is due, or zero.
func (t *Trunk) NextTimeout() time.Duration {
	return Earliest(t.sweepAt, t.link.PeriodEnd(), t.link.NudgeAt())
}

// Timeout does the work that has come due because time has passed.
func (t *Trunk) Timeout(now time.Duration) {
	if IsDue(t.sweepAt, now) {
		t.sweep(now)
	}
	if IsDue(t.link.PeriodEnd(), now) {
		t.link.EndPeriod(now)
	}
	if IsDue(t.link.NudgeAt(), now) {
		t.link.Nudge(now)
	}
}

// IsDue reports whether at has come. Zero means never.
func IsDue(at, now time.Duration) bool { return at != 0 && now >= at }

// Earliest returns the first of the given times that is not zero, or else zero.
func Earliest(times ...time.Duration) (first time.Duration) {
	for _, at := range times {
		if at != 0 && (first == 0 || at < first) {
			first = at
		}
	}
	return first
}
