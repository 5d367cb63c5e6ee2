package hca

import (
	"errors"
	"slices"
	"syscall"
	"time"
)

// A queue pair cannot move to another CQ, so a few endpoints that outlive a burst
// would keep all of its CQs pinned. Where the driver can, such CQs are shrunk, and so
// is a new one that stays mostly unused. They grow back before another is made, since
// each further CQ makes every poll slower.

// trimEvery is how long entries must lie unreserved before their CQ shrinks.
const trimEvery = 500 * time.Millisecond

// fit returns the least capacity that c may shrink to if it must hold that many entries.
func (c *cq) fit(entries int) int {
	size := firstCQSize
	for size < entries {
		size = 2*size + 1
	}
	return min(size, c.capacity)
}

// trimLater makes sure that a trim is coming, if c is larger than it need be. q.mu is held.
func (q *queue) trimLater(c *cq) {
	if q.trimmer == nil && q.driver.ShrinksCQs() && c.fit(c.reserved) < c.capacity {
		q.trimmer = time.AfterFunc(trimEvery, q.trim)
	}
}

// trim shrinks each CQ to the most that it has had to hold since the last trim.
func (q *queue) trim() {
	q.resizing.Lock()
	defer q.resizing.Unlock()
	q.mu.Lock()
	q.trimmer = nil
	cqs := slices.Clone(q.cqs)
	q.mu.Unlock()
	for _, c := range cqs {
		q.shrink(c)
	}
}

// shrink does trim's work for one CQ. q.resizing is held.
func (q *queue) shrink(c *cq) {
	// The capacity falls first, so that nobody reserves entries that are about to go.
	q.mu.Lock()
	from, to := c.capacity, c.fit(c.peak)
	c.capacity, c.peak = to, c.reserved
	q.mu.Unlock()
	err := q.resize(c, from, to)

	q.mu.Lock()
	defer q.mu.Unlock()
	if err != nil {
		c.capacity = from
	}
	// The new buffer is pinned before the old one is freed, so at the limit on locked
	// memory a later try may succeed. Other errors say that this card cannot resize.
	if err == nil || errors.Is(err, syscall.ENOMEM) {
		q.trimLater(c)
	}
}

// regrow doubles the oldest CQ that has shrunk, and reports whether it could.
// q.resizing is held.
func (q *queue) regrow() bool {
	q.mu.Lock()
	i := slices.IndexFunc(q.cqs, func(c *cq) bool { return c.capacity < c.Size && c.failure() == nil })
	if i < 0 {
		q.mu.Unlock()
		return false
	}
	c := q.cqs[i]
	q.mu.Unlock()
	to := min(2*c.capacity+1, c.Size)
	if err := q.resize(c, c.capacity, to); err != nil {
		return false // the caller tries a new CQ, which may be smaller, and reports its error
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	c.capacity = to
	q.trimLater(c)
	return true
}

// resize has the device change the size of c. q.resizing is held.
func (q *queue) resize(c *cq, from, to int) error {
	if from == to {
		return nil
	}
	if err := q.set.Resize(c.CQ, to); err != nil {
		return err
	}
	pinned.Add(q.driver.CQBytes(to) - q.driver.CQBytes(from))
	return nil
}
