package poller

import (
	"sync"
	"sync/atomic"
)

// The ID of a work request has three parts:
//
//	generation (24 bits) │ index (24 bits) │ the member's own (16 bits)
//
// The first two are the member's tag. Completions can outlive their trunk,
// whose index is then used again, and the generation tells them apart.
const (
	// OwnBits is how many low bits of an ID a member may use as it likes.
	OwnBits = 16

	indexBits      = 24
	nextGeneration = 1 << (OwnBits + indexBits)
)

func tagOf(id uint64) uint64 { return id &^ (1<<OwnBits - 1) }
func indexOf(tag uint64) int { return int(tag >> OwnBits & (1<<indexBits - 1)) }

// A memberTable finds members by their tags, without a lock.
type memberTable struct {
	entries atomic.Pointer[[]atomic.Pointer[Member]] // replaced when it grows

	mu       sync.Mutex // guards the rest, and all changes to entries
	used     int        // indices that have ever been handed out
	freeTags []uint64   // each with the next generation of a free index
	depth    int        // the sum of the members' depths
}

// add gives m a tag.
func (t *memberTable) add(m *Member) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if n := len(t.freeTags); n > 0 {
		m.tag, t.freeTags = t.freeTags[n-1], t.freeTags[:n-1]
	} else {
		m.tag = uint64(t.used) << OwnBits
		t.used++
		t.grow()
	}
	t.depth += m.depth
	(*t.entries.Load())[indexOf(m.tag)].Store(m)
}

func (t *memberTable) grow() {
	var old []atomic.Pointer[Member]
	if entries := t.entries.Load(); entries != nil {
		old = *entries
	}
	if t.used <= len(old) {
		return
	}
	entries := make([]atomic.Pointer[Member], max(1, 2*len(old)))
	for i := range old {
		entries[i].Store(old[i].Load())
	}
	t.entries.Store(&entries)
}

func (t *memberTable) remove(m *Member) {
	t.mu.Lock()
	defer t.mu.Unlock()
	(*t.entries.Load())[indexOf(m.tag)].Store(nil)
	t.freeTags = append(t.freeTags, m.tag+nextGeneration)
	t.depth -= m.depth
}

// find returns the member with the given tag, or nil if it has left.
func (t *memberTable) find(tag uint64) *Member {
	entries := t.entries.Load()
	if entries == nil || indexOf(tag) >= len(*entries) {
		return nil
	}
	if m := (*entries)[indexOf(tag)].Load(); m != nil && m.tag == tag {
		return m
	}
	return nil
}

// totalDepth is about the most completions that the queue can hold at once.
func (t *memberTable) totalDepth() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.depth * 2 // members that have left may still have some there
}
