package trunk

import (
	"math/bits"
	"sync"

	"github.com/rdmanet/rdmanet/internal/engine/link"
)

// A Piece is unread bytes of one stream. They lie in a slot, or in a buffer on the heap.
// Pieces and buffers come from pools, so an idle stream has none.
type Piece struct {
	bytes  []byte
	next   *Piece
	buffer *[]byte // that bytes lie in, or nil

	slot   *link.Slot // that bytes lie in, or nil
	stream *Stream    // with slot
	held   bool       // the slot is part of the ring
	taken  bool       // a reader is copying the bytes
	sweeps uint8      // that have found it held
}

// Bytes returns the piece's bytes.
func (p *Piece) Bytes() []byte { return p.bytes }

// The sizes of buffers are powers of two. Each that a stream adds for short frames is
// twice the size of the last, up to maxGrownBuffer.
const (
	minBufferBits  = 9
	maxBufferBits  = 16 // which holds the body of a large slot
	maxGrownBuffer = 32 << 10
)

var (
	pieces  = sync.Pool{New: func() any { return new(Piece) }}
	buffers [maxBufferBits + 1]sync.Pool // of *[]byte, by the bits of their size
)

func newPiece() *Piece { return pieces.Get().(*Piece) }

// copyToHeap sets p's bytes to a copy of bytes, in a buffer of at least the given size.
func (p *Piece) copyToHeap(bytes []byte, size int) {
	class := max(minBufferBits, bits.Len(uint(max(len(bytes), size)-1)))
	p.buffer, _ = buffers[class].Get().(*[]byte)
	if p.buffer == nil {
		buffer := make([]byte, 1<<class)
		p.buffer = &buffer
	}
	p.bytes = append((*p.buffer)[:0], bytes...)
}

func (p *Piece) free() {
	if p.buffer != nil {
		buffers[bits.Len(uint(len(*p.buffer)-1))].Put(p.buffer)
	}
	*p = Piece{}
	pieces.Put(p)
}
