package link

import (
	"sync/atomic"
	"time"

	"github.com/rdmanet/rdmanet/internal/transport/fabric"
)

// A ring grows as soon as a period's traffic reaches what a shape calls for, and shrinks
// at the end of a period whose traffic has not. So a trickle neither gets memory nor keeps it.
const (
	// Period is how long traffic is counted.
	Period = time.Second

	wideMessages = 1024      // short messages, the last of them from a starved peer, call for a wide ring
	largeBytes   = 256 << 10 // in messages that fill a small slot call for a large one

	MinLargeSlots = 8 + keptFromBulk // in a large ring
	MaxLargeSlots = 32               // likewise

	// sharedSlots is how many large slots the links of a Budget share before each is
	// held to the least. More would only fall out of the caches.
	sharedSlots = 256

	// maxLargeRings bounds large rings where locked memory does not, to 352 MiB.
	maxLargeRings = 512
)

// A Budget counts the large rings of many links. It is safe for concurrent use.
type Budget struct{ largeRings atomic.Int32 }

// A shape says which slots a ring is made of.
type shape uint8

const (
	narrow shape = iota // the link's own small slots
	wide                // those, and small slots in borrowed blocks
	large               // large slots
)

// A ringSize decides on the shape of a ring, and on the number of its large slots.
type ringSize struct {
	budget     *Budget
	weight     int // of a message: 1, unless a test has shrunk the slots
	shape      shape
	largeSlots int
	poolEmpty  bool // the last grant found no large slots, and fell back on small ones

	periodEnd    time.Duration
	messages     int
	bulkBytes    int
	readerWaited bool // since the ring last grew
}

func (z *ringSize) reshape(to shape) {
	if z.shape == large {
		z.budget.largeRings.Add(-1)
	}
	if to == large {
		z.budget.largeRings.Add(1)
	}
	z.shape, z.largeSlots, z.poolEmpty, z.readerWaited = to, MinLargeSlots, false, false
}

// noteTraffic counts a message of n bytes with frames, and grows the ring if that is due.
func (l *Link) noteTraffic(n int, starved bool, now time.Duration) {
	r, z := &l.ring, &l.ring.size
	switch {
	case now < z.periodEnd:
	case starved: // it is the ring that keeps the traffic low, as on a long path
		z.periodEnd = now + Period
	default:
		l.EndPeriod(now)
	}
	if n >= r.small.size {
		z.bulkBytes += n * z.weight
	} else {
		z.messages += z.weight
	}
	if starved || z.shape != large && z.bulkBytes >= largeBytes {
		l.growRing()
	}
}

func (l *Link) growRing() {
	r, z := &l.ring, &l.ring.size
	l.hasBorrowed = true
	switch {
	case z.shape == large:
		// If each end has waited for the other, the ring is shorter than the path.
		if z.readerWaited {
			share := sharedSlots / int(z.budget.largeRings.Load())
			z.largeSlots, z.readerWaited = max(MinLargeSlots, min(2*z.largeSlots, MaxLargeSlots, share)), false
		}
	case z.bulkBytes >= largeBytes && z.budget.largeRings.Load() < maxLargeRings:
		z.reshape(large)
	case z.messages >= wideMessages:
		z.reshape(wide)
		if r.small.total() < fabric.RecvDepth {
			r.small.grow(l.large.pool)
		}
	}
	r.retarget()
}

// NoteReaderWaits says that a reader has run out of bytes.
func (l *Link) NoteReaderWaits() { l.ring.size.readerWaited = true }

// IsBusy reports whether the traffic in either direction needs borrowed memory.
func (l *Link) IsBusy() bool {
	return l.ring.size.shape != narrow || l.PeerIsLarge() || l.hasCutBlocks()
}

func (l *Link) hasCutBlocks() bool { return len(l.ring.small.blocks)+len(l.queue.small.blocks) > 0 }

// LargeRingBytes is the size that a large ring should have, or zero if the ring is not large.
func (l *Link) LargeRingBytes() int {
	if l.ring.size.shape != large {
		return 0
	}
	return l.ring.size.largeSlots * LargeSlot
}

// HasBorrowed reports whether the link has taken memory since the last call, so that PeriodEnd
// may no longer be zero.
func (l *Link) HasBorrowed() (has bool) {
	has, l.hasBorrowed = l.hasBorrowed, false
	return has
}

// PeriodEnd is when EndPeriod is due, or zero if the link has nothing to give back.
func (l *Link) PeriodEnd() time.Duration {
	if l.ring.size.shape == narrow && !l.hasCutBlocks() && l.history.slots == 0 && !l.history.grown {
		return 0
	}
	return l.ring.size.periodEnd + 1 // which is not zero before the first period either
}

// EndPeriod gives back the memory that the period's traffic did not call for.
func (l *Link) EndPeriod(now time.Duration) {
	r, z := &l.ring, &l.ring.size
	z.periodEnd = now + Period
	l.queue.shortages = 0
	l.trimHistory()
	l.queue.small.shrinkIfUnneeded(l.large.pool)
	if z.shape != wide {
		r.small.shrink(l.large.pool)
	}
	switch {
	case z.shape == large && z.bulkBytes < largeBytes, z.shape == wide && z.messages < wideMessages:
		// A posted receive cannot be withdrawn, so the peer is asked to use them up.
		z.reshape(narrow)
		r.recallOwed = true
	case z.shape == large && z.bulkBytes < maxBulk*l.LargeRingBytes():
		z.largeSlots = MinLargeSlots
	}
	z.messages, z.bulkBytes = 0, 0
	r.retarget()
}
