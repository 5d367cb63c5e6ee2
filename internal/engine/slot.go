package engine

import "github.com/rdmanet/rdmanet/internal/transport/fabric"

// A slot is a buffer of registered memory for one frame. A small slot is part of
// the block that its connection owns, and a large one is borrowed.
type slot struct {
	buf      []byte
	key      uint32
	block    []byte // of a large slot: the pool's, which ends with buf
	serial   uint64 // of a frame in flight
	from, to int    // of an arrival: the bytes that are still unread
}

func (s *slot) isLarge() bool  { return s.block != nil }
func (s *slot) unread() []byte { return s.buf[s.from:s.to] }

// cutSlots cuts small slots of the given size from the start of block, one for each
// element of slots, and pushes them on stack.
func cutSlots(stack slotStack, slots []slot, block []byte, key uint32, size int) slotStack {
	for i := range slots {
		slots[i] = slot{buf: block[i*smallSlot:][:size:size], key: key}
		stack = append(stack, &slots[i])
	}
	return stack
}

// A slotStack holds free slots, and hands out the one that was used last.
type slotStack []*slot

func (st *slotStack) pop() *slot {
	s := (*st)[len(*st)-1]
	*st = (*st)[:len(*st)-1]
	return s
}

// A lender lends large slots from a pool that many connections share.
type lender struct {
	pool  fabric.Pool
	spare slotStack // without buffers, so that borrowing allocates nothing
}

// borrow returns a large slot, or nil if the pool has none just now.
func (l *lender) borrow() *slot {
	buf, key := l.pool.TryGet()
	if buf == nil {
		return nil
	}
	if len(l.spare) == 0 {
		l.spare = append(l.spare, new(slot))
	}
	s := l.spare.pop()
	// The body then starts on a cache line, which makes copying it faster.
	s.block, s.buf, s.key = buf, buf[len(buf)-largeSlot:], key
	return s
}

// giveBack returns a large slot to the pool.
func (l *lender) giveBack(s *slot) {
	l.pool.Put(s.block)
	s.block, s.buf = nil, nil
	l.spare = append(l.spare, s)
}

// free returns a large slot to the pool, and a small one to its stack.
func (l *lender) free(s *slot, small *slotStack) {
	if s.isLarge() {
		l.giveBack(s)
	} else {
		*small = append(*small, s)
	}
}
