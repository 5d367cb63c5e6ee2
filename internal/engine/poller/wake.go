package poller

import "github.com/rdmanet/rdmanet/internal/fifo"

// wakeBatch is how many of a member's callers are woken at a time. It leaves room for other
// goroutines in a processor's run queue, which holds 256.
const wakeBatch = 160

// A wakeQueue wakes a member's callers in batches, in the order in which their waits ended.
// The member's lock guards it.
//
// One poll can end thousands of waits. Go would put most of those goroutines on a queue that
// it seldom looks at, and they would starve if the others polled again. With batches, any
// caller may poll when it needs to, so a writer seldom has to sleep for lack of a slot.
type wakeQueue struct {
	woken int32             // callers that have been woken, and have yet to run
	next  fifo.Queue[*Cond] // whose sleepers are woken after those
	held  bool
}

// add wakes those who sleep on c, now or in a later batch.
func (q *wakeQueue) add(c *Cond) {
	if q.woken < wakeBatch && q.next.Len() == 0 && !q.held {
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

// hold keeps further callers asleep until release, so that Go runs out of goroutines to run.
func (q *wakeQueue) hold() { q.held = true }

func (q *wakeQueue) release() {
	q.held = false
	q.wakeNext()
}

// wakeNext counts the whole batch before it wakes any, which lets their cache misses overlap.
func (q *wakeQueue) wakeNext() {
	n := 0
	for ; n < q.next.Len() && q.woken < wakeBatch && !q.held; n++ {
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
