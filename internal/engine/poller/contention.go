package poller

import (
	"sync/atomic"
	"time"
)

// A busy process may have to share its core, as when a host has more busy processes
// than cores. A plain spin then holds up the very process whose answer it waits for.
// Sleeping is not much better: each wake-up costs an interrupt, and makes Go's monitor
// thread wake every 20 µs for a while. So the loop then yields its core between two
// polls, and goes on doing that for much longer than it would spin.
const (
	// period is how long the loop observes before it decides. In a much shorter one, a
	// single garbage collection would pass for contention.
	period = 32 * time.Millisecond

	// A queue is busy if it gets a completion this often, on average.
	busyGap = 250 * time.Microsecond

	// A yield that lasts longer than quickYield has let another thread run. Up to
	// workYield, that may be just the loop of another process, which polls and yields too.
	// Two such loops must not keep each other awake.
	quickYield = 5 * time.Microsecond
	workYield  = 15 * time.Microsecond

	// The core is contended once longer yields fill 1/contendedShare of a period. It
	// counts as such for contendedFor, since threads move between cores all the time.
	contendedShare = 5
	contendedFor   = 200 * time.Millisecond

	// A thread that never waits keeps a yielded core for a whole time slice. Beside one it
	// is better to sleep, because the kernel lets a thread that wakes up run at once. So
	// when yields longer than slowYield have cost maxDelay, the loop does not yield for
	// yieldPause. That cost is forgotten at 1/toleratedShare of the passing time, because
	// a peer's garbage collection causes some.
	slowYield      = 500 * time.Microsecond
	maxDelay       = 20 * time.Millisecond
	toleratedShare = 3
	yieldPause     = time.Second
)

// A contention finds out whether other threads want the background loop's core, from
// how long the loop's yields take. Anybody may call high. The rest belongs to the loop.
// Times are on the poller's clock, and the zero value is ready.
type contention struct {
	isHigh atomic.Bool

	periodStart time.Duration
	completions uint64        // the poller's total at periodStart
	given       time.Duration // to other threads since periodStart
	busy        bool          // the queue was, in the last period

	highUntil   time.Duration
	delay       time.Duration // what slow yields have cost lately
	pausedUntil time.Duration
}

// high reports whether the queue is busy and its core is contended.
func (c *contention) high() bool { return c.isHigh.Load() }

// worthTesting reports whether the loop should yield now and then to find that out.
func (c *contention) worthTesting(now time.Duration) bool { return c.busy && now >= c.pausedUntil }

// update ends the period if it is over. completions is the poller's total.
func (c *contention) update(now time.Duration, completions uint64) {
	elapsed := now - c.periodStart
	if elapsed < period {
		return
	}
	c.busy = completions-c.completions >= uint64(elapsed/busyGap)
	if c.worthTesting(now) && c.given >= elapsed/contendedShare {
		c.highUntil = now + contendedFor
	}
	c.isHigh.Store(now < c.highUntil)
	c.delay = max(0, c.delay-elapsed/toleratedShare)
	c.periodStart, c.completions, c.given = now, completions, 0
}

// noteYield records a yield that lasted from start to end.
func (c *contention) noteYield(start, end time.Duration) {
	took := end - start
	if took > workYield {
		c.given += took
	}
	if took > slowYield {
		c.delay += min(took, maxDelay/2) // one alone may be a stop of the whole process
	}
	if c.delay > maxDelay {
		c.pausedUntil, c.highUntil, c.delay = end+yieldPause, 0, 0
		c.isHigh.Store(false)
	}
}
