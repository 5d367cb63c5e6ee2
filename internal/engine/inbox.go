package engine

import (
	"bytes"

	"github.com/rdmanet/rdmanet/internal/fifo"
)

// An inbox holds the stream bytes that have arrived and are still unread. They lie
// in the slots that they arrived in, until those are needed again. Then they are
// spilled: moved to Go's heap.
type inbox struct {
	lender *lender
	free   slotStack // small slots that are neither posted nor hold unread bytes

	spill    bytes.Buffer // all older than the arrivals
	arrivals fifo.Queue[*slot]

	// Totals of stream bytes: read ≤ consumed ≤ received.
	read     uint64 // by the application
	consumed uint64 // read or dropped
	received uint64
	spilled  uint64
}

func (in *inbox) hasBytes() bool { return in.consumed < in.received }

// add takes a slot whose unread bytes continue the stream.
func (in *inbox) add(s *slot) {
	in.received += uint64(s.to - s.from)
	in.arrivals.Push(s)
}

// peek returns the oldest unread bytes, of which there must be some. They stay
// in place until the next call of advance, spillAll or dropAll, or if they are
// spilled ones, until more are spilled.
func (in *inbox) peek() []byte {
	if in.spill.Len() > 0 {
		return in.spill.Bytes()
	}
	return (*in.arrivals.At(0)).unread()
}

// advance marks the first n bytes that peek returned as read.
func (in *inbox) advance(n int) {
	in.countRead(n)
	if in.spill.Len() > 0 {
		in.spill.Next(n)
		return
	}
	s := *in.arrivals.At(0)
	if s.from += n; s.from == s.to {
		in.lender.free(in.arrivals.Pop(), &in.free)
	}
}

func (in *inbox) countRead(n int) {
	in.read += uint64(n)
	in.consumed += uint64(n)
}

// takeLargeSlot marks the oldest unread bytes as read and hands over their slot, if
// they lie in a large one. Otherwise it returns nil.
func (in *inbox) takeLargeSlot() *slot {
	if in.spill.Len() > 0 || !(*in.arrivals.At(0)).isLarge() {
		return nil
	}
	s := in.arrivals.Pop()
	in.countRead(s.to - s.from)
	return s
}

// spillAll frees every slot, and keeps the bytes.
func (in *inbox) spillAll() {
	for in.arrivals.Len() > 0 {
		s := in.arrivals.Pop()
		in.spill.Write(s.unread())
		in.spilled += uint64(s.to - s.from)
		in.lender.free(s, &in.free)
	}
}

// dropAll discards every unread byte.
func (in *inbox) dropAll() {
	for in.arrivals.Len() > 0 {
		in.lender.free(in.arrivals.Pop(), &in.free)
	}
	in.spill = bytes.Buffer{}
	in.consumed = in.received
}

// hasIdleSpill reports whether the spill is empty, and too large to keep for good.
func (in *inbox) hasIdleSpill() bool {
	return in.spill.Cap() > recvSlots*smallSlot && in.spill.Len() == 0
}

func (in *inbox) freeSpill() { in.spill = bytes.Buffer{} }
