package link

import (
	"encoding/binary"
	"slices"

	"github.com/rdmanet/rdmanet/internal/engine/wire"
	"github.com/rdmanet/rdmanet/internal/fifo"
	"github.com/rdmanet/rdmanet/internal/os/pages"
)

// A link whose trunk may outlive it keeps the frames of each message until the peer's process
// has acknowledged it. The word of the peer's device is not enough: a card that fails may
// have taken a message, and never report it.

const (
	// A link keeps at most maxKeptLong long messages. From askAfterLong on it asks for an
	// acknowledgement, which otherwise comes only when the peer has something to send or grant.
	maxKeptLong  = 2 * MaxLargeSlots
	askAfterLong = maxKeptLong - maxBulk

	// idleLogSize is how large the log of short messages may stay for good.
	idleLogSize = 4 << 10

	lengthSize = 2
	isLong     = 1<<(8*lengthSize) - 1 // in place of a length
)

// A history holds the messages that the peer has not acknowledged. Short ones are copied,
// and long ones stay where they were sent from.
type history struct {
	on     bool
	oldest uint64 // the number of the first message that it holds, or will

	// From start on, log has the length and then the frames of each message, or isLong.
	log   []byte
	start int
	grown bool // beyond idleLogSize, in this period

	// mark is a place in log, behind the message with the number marked. The log is cut only
	// there, which saves a walk through it for each acknowledgement.
	mark   int
	marked uint64

	long       fifo.Queue[longMessage]
	slots      int    // that those lie in
	sentBefore uint64 // the last message of the previous period
}

// A longMessage is in one of three places, or else is lost.
type longMessage struct {
	number uint64
	frames []byte // in slot, or else on the heap
	slot   *Slot

	tail   []byte // the body of its Data frame, in the application's memory
	stream uint32
}

// Keep makes the link keep the messages that are sent from now on.
func (l *Link) Keep() { l.history = history{on: true, oldest: l.queue.sent + 1, marked: l.queue.sent} }

// keep adds the newest message, which is as for send.
func (l *Link) keep(slot *Slot, message []byte, tail *Tail) {
	h, frames := &l.history, message[wire.HeaderSize:]
	if tail == nil && len(message) <= SmallSlot {
		l.makeSpace(lengthSize + len(frames))
		h.log = append(binary.NativeEndian.AppendUint16(h.log, uint16(len(frames))), frames...)
		return
	}
	l.makeSpace(lengthSize)
	h.log = binary.NativeEndian.AppendUint16(h.log, isLong)
	m := longMessage{number: l.queue.sent}
	switch {
	case tail == nil:
		m.frames, m.slot = frames, slot
		slot.users++
		h.slots++
		l.hasBorrowed = l.hasBorrowed || h.slots == 1
	case !tail.DeviceOnly:
		m.tail, m.stream = tail.Bytes, tail.Stream
	}
	h.long.Push(m)
}

// keepData is keep for a short message with one Data frame.
func (l *Link) keepData(stream uint32, p []byte) {
	h := &l.history
	l.makeSpace(lengthSize + wire.FrameHeaderSize + len(p))
	entry := binary.NativeEndian.AppendUint16(h.log, uint16(wire.FrameHeaderSize+len(p)))
	h.log = append(wire.AppendFrameHeader(entry, wire.Data, stream, len(p)), p...)
}

// makeSpace sees that the log can take n more bytes.
func (l *Link) makeSpace(n int) {
	if h := &l.history; len(h.log)+n > cap(h.log) {
		h.moveToFront(n)
		l.hasBorrowed = true
	}
}

func (h *history) moveToFront(n int) {
	live := h.log[h.start:]
	if size := 2 * (len(live) + n); size > cap(h.log) {
		h.log = make([]byte, 0, 2*size)
		h.grown = cap(h.log) > idleLogSize
	}
	h.log, h.mark, h.start = append(h.log[:0], live...), h.mark-h.start, 0
}

// next removes the oldest entry of the log. It returns its frames, unless the message is long.
func (h *history) next() (frames []byte, long bool) {
	h.oldest++
	n := int(binary.NativeEndian.Uint16(h.log[h.start:]))
	if h.start += lengthSize; n == isLong {
		return nil, true
	}
	h.start += n
	return h.log[h.start-n : h.start], false
}

// forget drops the messages up to the one with that number.
func (l *Link) forget(upTo uint64) {
	h := &l.history
	for h.long.Len() > 0 && h.long.At(0).number <= upTo {
		m := h.long.Pop()
		l.letGo(&m)
	}
	switch sent := l.queue.sent; {
	case upTo == sent:
		h.log, h.start, h.oldest, h.mark, h.marked = h.log[:0], 0, sent+1, 0, sent
	case upTo >= h.marked:
		h.start, h.oldest, h.mark, h.marked = h.mark, h.marked+1, len(h.log), sent
	}
}

func (l *Link) letGo(m *longMessage) {
	if m.slot != nil {
		l.history.slots--
		m.slot.Return()
	}
	m.slot, m.tail = nil, nil
}

// moveToHeap copies a long message. If its memory has gone, as that of a file may, it is lost.
func (l *Link) moveToHeap(m *longMessage) {
	if m.slot != nil {
		m.frames = slices.Clone(m.frames)
	} else if m.tail != nil {
		_ = pages.Guard(func() { m.frames = wire.AppendFrame(nil, wire.Data, m.stream, m.tail) })
	}
	l.letGo(m)
}

// Acknowledged returns how many messages the peer's process has taken in.
func (l *Link) Acknowledged() uint64 { return l.acknowledged }

// KeepsTail reports whether the link refers to the Tail of a stream's message.
func (l *Link) KeepsTail(stream uint32) bool {
	for i := range l.history.long.Len() {
		if m := l.history.long.At(i); m.tail != nil && m.stream == stream {
			return true
		}
	}
	return false
}

// CopyTails ends those references.
func (l *Link) CopyTails(stream uint32) {
	for i := range l.history.long.Len() {
		if m := l.history.long.At(i); m.tail != nil && m.stream == stream {
			l.moveToHeap(m)
		}
	}
}

// trimHistory gives back, at the end of a period, the memory that a busy time has left.
func (l *Link) trimHistory() {
	h := &l.history
	for i := 0; i < h.long.Len() && h.long.At(i).number <= h.sentBefore; i++ {
		l.moveToHeap(h.long.At(i))
	}
	if h.grown && h.sentBefore == l.queue.sent {
		h.log, h.mark, h.start, h.grown = slices.Clone(h.log[h.start:]), h.mark-h.start, 0, false
	}
	h.sentBefore = l.queue.sent
}

// TakeUnacknowledged returns the frames of the messages that the peer may lack, and keeps
// none from then on. If one is lost, the result starts behind it.
func (l *Link) TakeUnacknowledged() (all []byte) {
	h := &l.history
	for h.on && h.oldest <= l.queue.sent {
		acknowledged := h.oldest <= l.acknowledged
		frames, long := h.next()
		if acknowledged {
			continue
		}
		if long {
			m := h.long.Pop()
			if l.moveToHeap(&m); m.frames == nil {
				all = all[:0]
			}
			frames = m.frames
		}
		all = append(all, frames...)
	}
	*h = history{}
	return all
}

// Follow makes a new link's message numbers and counts carry on from those of old. It skips
// one number, which stands for whatever was written between the two.
func (l *Link) Follow(old *Link) {
	l.first = old.queue.sent + 1
	l.queue.sent, l.queue.retired, l.acknowledged, l.confirmed = l.first, l.first, l.first, l.first
	l.stats.Posts += old.stats.Posts
	l.stats.Doorbells += old.stats.Doorbells
}
