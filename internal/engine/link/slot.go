package link

import (
	"github.com/rdmanet/rdmanet/internal/engine/wire"
	"github.com/rdmanet/rdmanet/internal/transport/fabric"
)

// A Slot is a buffer of registered memory for one message.
type Slot struct {
	buf    []byte
	key    uint32
	origin origin

	// These are for a large slot.
	block []byte      // the pool's, which ends with buf
	home  *largeSlots // that it goes back to
	users int         // the device, the history or a borrower
}

// An origin says where a slot's memory comes from.
type origin uint8

const (
	ownBlock   origin = iota // the block that the link has for life
	cutBlock                 // a borrowed block that is cut into small slots
	wholeBlock               // a borrowed block that is one large slot
	scratch                  // a part of the link's own block that is in no list
)

// Body returns the part of s that holds the body of a message's only frame.
func (s *Slot) Body() []byte { return s.buf[wire.HeaderSize+wire.FrameHeaderSize:] }

type slotStack []*Slot

func (st *slotStack) pop() *Slot {
	s := (*st)[len(*st)-1]
	*st = (*st)[:len(*st)-1]
	return s
}

// cut pushes n small slots of the given size, from the start of block.
func (st *slotStack) cut(block []byte, key uint32, from origin, n, size int) {
	slots := make([]Slot, n)
	for i := range slots {
		slots[i] = Slot{buf: block[i*SmallSlot:][:size:size], key: key, origin: from}
		*st = append(*st, &slots[i])
	}
}

// slotsPerBlock is how many small slots a borrowed block makes.
const slotsPerBlock = fabric.SlotSize / SmallSlot

// smallSlots holds the free small slots of one direction. A few are the link's own, so
// that it can always make progress. A busy link cuts more from borrowed blocks.
type smallSlots struct {
	size, ownCount int
	own, borrowed  slotStack
	blocks         [][]byte // that the borrowed slots lie in
	needed         bool     // they have been borrowed or taken since shrinkIfUnneeded
}

func newSmallSlots(block []byte, key uint32, n, size int) smallSlots {
	p := smallSlots{size: size, ownCount: n, own: make(slotStack, 0, n)}
	p.own.cut(block, key, ownBlock, n, size)
	return p
}

func (p *smallSlots) free() int  { return len(p.own) + len(p.borrowed) }
func (p *smallSlots) total() int { return p.ownCount + len(p.blocks)*slotsPerBlock }

// take returns a free slot. It prefers the link's own, so that the others can fall out of use.
func (p *smallSlots) take() *Slot {
	if len(p.own) > 0 {
		return p.own.pop()
	}
	p.needed = true
	return p.borrowed.pop()
}

func (p *smallSlots) put(s *Slot) {
	if s.origin == ownBlock {
		p.own = append(p.own, s)
	} else {
		p.borrowed = append(p.borrowed, s)
	}
}

// grow adds a block's worth of slots, if the pool has a block just now.
func (p *smallSlots) grow(pool fabric.Pool) {
	if block, key := pool.TryGet(); block != nil {
		p.blocks, p.needed = append(p.blocks, block), true
		p.borrowed.cut(block, key, cutBlock, slotsPerBlock, p.size)
	}
}

// shrink gives back the borrowed blocks, if none of their slots is in use.
func (p *smallSlots) shrink(pool fabric.Pool) {
	if len(p.borrowed) < len(p.blocks)*slotsPerBlock {
		return
	}
	for _, block := range p.blocks {
		pool.Put(block)
	}
	p.blocks, p.borrowed = nil, nil
}

// shrinkIfUnneeded is shrink, unless the link's own slots have run out since the last call.
func (p *smallSlots) shrinkIfUnneeded(pool fabric.Pool) {
	if !p.needed {
		p.shrink(pool)
	}
	p.needed = false
}

// largeSlots borrows large slots from a pool that many links share.
type largeSlots struct {
	pool  fabric.Pool
	spare slotStack // without buffers, so that borrowing allocates nothing
	out   int       // how many are borrowed
}

// take returns a slot, or nil if the pool has no block just now.
func (p *largeSlots) take() *Slot {
	block, key := p.pool.TryGet()
	if block == nil {
		return nil
	}
	if len(p.spare) == 0 {
		p.spare = append(p.spare, &Slot{origin: wholeBlock, home: p})
	}
	s := p.spare.pop()
	// The body then starts on a cache line, which makes copying it faster.
	s.block, s.buf, s.key, s.users = block, block[len(block)-LargeSlot:], key, 1
	p.out++
	return s
}

// put ends one use of s.
func (p *largeSlots) put(s *Slot) {
	if s.users--; s.users > 0 {
		return
	}
	p.pool.Put(s.block)
	s.block, s.buf = nil, nil
	p.spare = append(p.spare, s)
	p.out--
}

// free puts s back where it came from, which for a small slot is small.
func (l *Link) free(s *Slot, small *smallSlots) {
	if s.origin == wholeBlock {
		l.large.put(s)
	} else {
		small.put(s)
	}
}

// Lend returns a large slot for the caller to fill, or nil. The caller passes it to
// SendBulk, or returns it.
func (l *Link) Lend() *Slot {
	if !l.up {
		return nil
	}
	return l.large.take()
}

// Return ends the loan of a large slot. It may be called after its link's Release.
func (s *Slot) Return() { s.home.put(s) }

// Owns reports whether a large slot is this link's, and not an earlier one's.
func (l *Link) Owns(s *Slot) bool { return s.home == &l.large }

// HasLoans reports, after Release, whether Return has yet to be called for some slot.
// The endpoint must stay open until it has.
func (l *Link) HasLoans() bool { return l.large.out > 0 }
