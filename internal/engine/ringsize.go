package engine

import (
	"sync/atomic"
	"time"
)

const (
	// A ring grows once growAfter frames have filled a small slot within
	// growPeriod, and shrinks after a sizePeriod with none that large.
	growAfter  = 8
	growPeriod = 100 * time.Millisecond
	sizePeriod = time.Second

	// sharedSlots is how many large slots an engine's busy connections share
	// before each is held to the least. More would only spill out of the caches.
	sharedSlots = 256

	// maxGrown bounds large rings where locked memory does not, to 256 MiB.
	maxGrown = 512
)

// A ringSize decides how many receive slots a connection has, and whether they are
// large. The slots that are posted or hold unread bytes are called its ring.
type ringSize struct {
	grownRings *atomic.Int32 // of all the engine's connections
	clock      clock
	smallSlots int

	grown      bool // the slots should be large
	largeSlots int  // how many of those
	poolEmpty  bool // the last grant found none, and fell back on small slots
	mayGrow    bool // an application has the connection

	bulkFrames   int           // that would fill a small slot, in this period
	periodEnd    time.Duration // of the period
	readerWaited bool          // since the peer last said that it had waited for a slot
}

// slots is how many slots the ring should have.
func (r *ringSize) slots() int {
	if r.grown && !r.poolEmpty {
		return r.largeSlots
	}
	return r.smallSlots
}

// noteBulk counts a frame that would fill a small slot, and reports whether that
// has made the ring large. senderWaited is the frame's Starved flag.
func (r *ringSize) noteBulk(senderWaited bool) (grew bool) {
	if r.grown {
		r.bulkFrames++
		// If each end has waited for the other, the ring is shorter than the link.
		if senderWaited && r.readerWaited {
			share := sharedSlots / int(r.grownRings.Load())
			r.largeSlots = max(minLargeSlots, min(2*r.largeSlots, maxLargeSlots, share))
			r.readerWaited = false
		}
		return false
	}
	now := r.clock.now()
	if now >= r.periodEnd {
		r.bulkFrames, r.periodEnd = 0, now+growPeriod
	}
	if r.bulkFrames++; r.bulkFrames < growAfter || !r.mayGrow || r.grownRings.Load() >= maxGrown {
		return false
	}
	r.bulkFrames, r.periodEnd = 0, now+sizePeriod
	r.grown, r.poolEmpty, r.readerWaited, r.largeSlots = true, false, false, minLargeSlots
	r.grownRings.Add(1)
	return true
}

// checkAt is when endPeriod is due, or zero.
func (r *ringSize) checkAt() time.Duration {
	if !r.grown {
		return 0
	}
	return r.periodEnd
}

// endPeriod shrinks a large ring that has been quiet, and reports whether it has.
func (r *ringSize) endPeriod(now time.Duration) (shrunk bool) {
	if shrunk = r.bulkFrames == 0; shrunk {
		r.shrink()
	} else {
		r.bulkFrames, r.periodEnd = 0, now+sizePeriod
	}
	return shrunk
}

func (r *ringSize) shrink() {
	if r.grown {
		r.grown = false
		r.grownRings.Add(-1)
	}
}
