package poller

import (
	"time"

	"github.com/rdmanet/rdmanet/internal/fifo"
)

// wakeBatch is how many of a trunk's callers are woken at a time. It leaves room for other
// goroutines in a processor's run queue, which holds 256.
const wakeBatch = 160

// A wakeQueue wakes a trunk's callers in batches, in the order in which their waits ended.
// The trunk's lock guards it.
//
// One poll can end thousands of waits. Go would put most of those goroutines on a queue that
// it seldom looks at, and they would starve if the others polled again. With batches, any
// caller may poll when it needs to, so a writer seldom has to sleep for lack of a slot.
type wakeQueue struct {
	woken int32             // callers that have been woken, and have yet to run
	next  fifo.Queue[*Cond] // whose sleepers are woken after those

	// These are times of the poller's clock.
	heldSince time.Duration // zero unless hold is in force
	holdAfter time.Duration // before which hold does nothing
}

// add wakes those who sleep on c, now or in a later batch.
func (q *wakeQueue) add(c *Cond) {
	if q.woken < wakeBatch && q.next.Len() == 0 && q.heldSince == 0 {
		q.woken += c.sleeping
		c.wakeSleepers()
	} else {
		c.queued = true
		q.next.Push(c)
	}
}

// noteRunning is called by each caller that has been woken. The last of a batch wakes the next.
func (q *wakeQueue) noteRunning() {
	if q.woken--; q.woken == 0 {
		q.wakeNext()
	}
}

// hold keeps further callers asleep until release, so that Go runs out of goroutines to run
// and looks at its netpoller.
func (q *wakeQueue) hold(now time.Duration) {
	if now >= q.holdAfter {
		q.heldSince = now
	}
}

// isFinishingBatch reports whether a hold has only just begun. The callers that were woken
// before it may still poll. One that does so for longer would keep the others asleep.
func (q *wakeQueue) isFinishingBatch(now time.Duration) bool {
	return q.heldSince != 0 && now-q.heldSince < netpollEvery
}

// release ends a hold. If that was slow, other goroutines keep every processor busy. Holds
// then gain nothing and delay every caller, so they may take only a small part of the time.
func (q *wakeQueue) release(now time.Duration) {
	const oneIn = 20
	if took := now - q.heldSince; q.heldSince != 0 && took > slowWake {
		q.holdAfter = now + oneIn*took
	}
	q.heldSince = 0
	q.wakeNext()
}

// wakeNext counts the whole batch before it wakes any, which lets their cache misses overlap.
func (q *wakeQueue) wakeNext() {
	n := 0
	for ; n < q.next.Len() && q.woken < wakeBatch && q.heldSince == 0; n++ {
		q.woken += (*q.next.At(n)).sleeping
	}
	for range n {
		q.next.Pop().wakeSleepers()
	}
}

func (c *Cond) wakeSleepers() {
	c.sleeping, c.queued = 0, false
	c.sleepers.Broadcast()
}
