package trunk

import (
	"slices"
	"time"

	"github.com/rdmanet/rdmanet/internal/engine/link"
)

// The bytes of a short frame are copied at once: to the buffer of a reader who waits, or
// else to the heap. A long frame stays in its slot for the reader to copy. If the reader
// is slow, it is spilled: moved to the heap, so that the slot can serve other streams.

const (
	// SweepEvery is how often the held slots are looked at.
	SweepEvery = time.Millisecond

	// spillAfter is how many sweeps a slot may be held for.
	spillAfter = 2
)

// receiver is the receiving half of a stream.
type receiver struct {
	first, last *Piece // the unread bytes
	offered     []byte // the buffer of a reader who waits; its length is how much is filled
	reading     bool   // a reader waits, or is at work
	readClosed  bool   // whatever arrives is dropped
	complete    bool   // the peer has ended this direction in good order
	peerBlocked bool   // it has asked for a Window

	// Totals of bytes: toldConsumed ≤ consumed ≤ received ≤ receiveLimit.
	toldConsumed, consumed, received, receiveLimit uint64

	window, leastWindow uint64
}

// HasBytes reports whether Read or Take would yield any.
func (s *Stream) HasBytes() bool { return s.first != nil }

// Unread returns how many bytes have arrived and have been neither read nor dropped.
func (s *Stream) Unread() int { return int(s.received - s.consumed) }

// Received returns how many bytes have arrived in all.
func (s *Stream) Received() uint64 { return s.received }

// AtEOF reports whether no more bytes will come, and none is missing.
func (s *Stream) AtEOF() bool { return s.complete || s.readClosed }

// PeerSentEOF reports whether the peer has ended its bytes in good order.
func (s *Stream) PeerSentEOF() bool { return s.complete }

// SetReading says whether a reader waits or is at work. If none is, held slots are spilled sooner.
func (s *Stream) SetReading(on bool) { s.reading = on }

// Offer lets bytes that arrive go straight to p, until Withdraw. There are no unread bytes.
func (s *Stream) Offer(p []byte) {
	s.offered = p[:0:len(p)]
	s.trunk.link.NoteReaderWaits()
}

// Withdraw ends Offer, and returns how many bytes have been read by it.
func (s *Stream) Withdraw() int {
	n := len(s.offered)
	s.offered = nil
	return n
}

// Read moves unread bytes to p, for as long as each copy is short.
func (s *Stream) Read(p []byte) (n int) {
	for s.first != nil && n < len(p) && min(len(p)-n, len(s.first.bytes)) <= link.SmallSlot {
		piece := s.first
		copied := copy(p[n:], piece.bytes)
		n += copied
		if piece.bytes = piece.bytes[copied:]; len(piece.bytes) == 0 {
			s.trunk.free(s.pop())
		}
	}
	s.countRead(n)
	return n
}

func (s *Stream) countRead(n int) {
	s.stats.BytesRead += uint64(n)
	s.consume(uint64(n))
}

// Peek copies the first unread bytes to p, and leaves them unread.
func (s *Stream) Peek(p []byte) (n int) {
	for piece := s.first; piece != nil && n < len(p); piece = piece.next {
		n += copy(p[n:], piece.bytes)
	}
	return n
}

// Skip counts the first n unread bytes as read, or as many as there still are.
func (s *Stream) Skip(n int) {
	for n > 0 && s.first != nil {
		piece := s.first
		skipped := min(n, len(piece.bytes))
		n -= skipped
		s.countRead(skipped)
		if piece.bytes = piece.bytes[skipped:]; len(piece.bytes) == 0 {
			s.trunk.free(s.pop())
		}
	}
}

// Take hands over the oldest unread bytes for a long copy, during which the trunk may be
// used but this stream not read. The caller then calls Return.
func (s *Stream) Take() *Piece {
	piece := s.pop()
	piece.taken = true
	return piece
}

// Return ends Take, and counts the first n bytes of piece as read.
func (s *Stream) Return(piece *Piece, n int) {
	t := s.trunk
	piece.bytes, piece.taken = piece.bytes[n:], false
	s.countRead(n)
	if len(piece.bytes) == 0 || s.readClosed {
		s.consume(uint64(len(piece.bytes)))
		t.free(piece)
		return
	}
	piece.next, s.first = s.first, piece
	if s.last == nil {
		s.last = piece
	}
	if piece.slot != nil && !piece.held { // its link has gone
		t.spill(piece)
	}
}

// Detach removes the oldest unread bytes and counts them as read. They keep no slot from
// the ring, so the caller may take as long as it likes before it calls Free.
func (s *Stream) Detach() *Piece {
	piece := s.pop()
	s.trunk.unhold(piece)
	s.countRead(len(piece.bytes))
	return piece
}

// Free ends Detach.
func (s *Stream) Free(piece *Piece) { s.trunk.free(piece) }

// NextIsLong reports whether the oldest unread bytes are a piece that is worth Take or Detach.
func (s *Stream) NextIsLong() bool { return s.first != nil && len(s.first.bytes) > link.SmallSlot }

// CloseRead drops the unread bytes, and all that arrive later.
func (s *Stream) CloseRead() {
	s.readClosed = true
	for s.first != nil {
		piece := s.pop()
		s.consume(uint64(len(piece.bytes)))
		s.trunk.free(piece)
	}
	s.Owner.Notify(Readable)
}

func (s *Stream) push(piece *Piece) {
	if s.last == nil {
		s.first = piece
	} else {
		s.last.next = piece
	}
	s.last = piece
}

func (s *Stream) pop() *Piece {
	piece := s.first
	s.first, piece.next = piece.next, nil
	if s.first == nil {
		s.last = nil
	}
	return piece
}

// store copies bytes that have arrived out of their slot.
func (s *Stream) store(bytes []byte) {
	if s.readClosed {
		s.consume(uint64(len(bytes)))
		return
	}
	if s.first == nil && cap(s.offered) > 0 {
		var n int
		s.offered, n = appendWithin(s.offered, bytes)
		bytes = bytes[n:]
		s.countRead(n)
	}
	size := 0
	if last := s.last; last != nil && last.slot == nil {
		var n int
		last.bytes, n = appendWithin(last.bytes, bytes)
		bytes, size = bytes[n:], min(2*len(*last.buffer), maxGrownBuffer)
	}
	if len(bytes) > 0 {
		piece := newPiece()
		piece.copyToHeap(bytes, size)
		s.push(piece)
	}
	s.Owner.Notify(Readable)
}

// appendWithin appends as much of src as dst has the capacity for, and returns that length too.
func appendWithin(dst, src []byte) ([]byte, int) {
	n := copy(dst[len(dst):cap(dst)], src)
	return dst[:len(dst)+n], n
}

// hold keeps bytes in the slot that they have just arrived in.
func (s *Stream) hold(bytes []byte) {
	t := s.trunk
	piece := newPiece()
	piece.bytes, piece.slot, piece.stream, piece.held = bytes, t.link.Hold(), s, true
	s.push(piece)
	t.held = append(t.held, piece)
	t.sweepSoon()
	s.Owner.Notify(Readable)
}

func (t *Trunk) unhold(piece *Piece) {
	if piece.held {
		piece.held = false
		i := slices.Index(t.held, piece)
		t.held = slices.Delete(t.held, i, i+1)
		t.link.Unhold()
	}
}

func (t *Trunk) free(piece *Piece) {
	if piece.slot != nil {
		t.unhold(piece)
		piece.slot.Return()
	}
	piece.free()
}

func (t *Trunk) spill(piece *Piece) {
	t.unhold(piece)
	piece.stream.stats.BytesSpilled += uint64(len(piece.bytes))
	piece.copyToHeap(piece.bytes, 0)
	piece.slot.Return()
	piece.slot = nil
}

// spillHeld spills the pieces for which due returns true, but none that is being copied.
func (t *Trunk) spillHeld(due func(*Piece) bool) {
	for i := len(t.held) - 1; i >= 0; i-- {
		if piece := t.held[i]; !piece.taken && due(piece) {
			t.spill(piece)
		}
	}
}

// Relieve is called after a batch of completions. If the ring is full, it frees the slots
// that nobody is reading, so that other streams need not wait for a sweep.
func (t *Trunk) Relieve() {
	if len(t.streams) > 1 && t.link.IsHeldUp() {
		t.spillHeld(func(piece *Piece) bool { return !piece.stream.reading })
	}
}

func (t *Trunk) sweepSoon() {
	if t.sweepAt == 0 {
		t.sweepAt, t.timersChanged = t.cfg.Now()+SweepEvery, true
	}
}

func (t *Trunk) sweep(now time.Duration) {
	t.spillHeld(func(piece *Piece) bool {
		piece.sweeps++
		return piece.sweeps >= spillAfter
	})
	if t.sweepAt = 0; len(t.held) > 0 {
		t.sweepAt = now + SweepEvery
	}
}
