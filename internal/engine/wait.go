package engine

import (
	"cmp"
	"context"
	"errors"
	"os"
	"time"

	"github.com/rdmanet/rdmanet/internal/deadline"
	"github.com/rdmanet/rdmanet/internal/engine/poller"
)

// This file holds how calls wait. net.Conn has deadlines for that. A C program expects a
// timeout for each call, calls that never wait, and readiness, so those are here too.

// A Direction is reading or writing.
type Direction uint8

// The directions. They can index an array of length Directions.
const (
	Reading Direction = iota
	Writing
	Directions
)

// ErrNotReady says that a call's own timeout passed. The connection is still usable.
var ErrNotReady = errors.New("not ready")

// callers is what the calls of Read share, or the calls of Write.
type callers struct {
	ready    poller.Cond
	deadline *deadline.Deadline // nil until one is set
	busy     bool               // one of them has this direction to itself
	queued   bool               // another waits for that to end

	// alarm wakes them all when the first of their timeouts passes. The others then set it
	// again. A call that returns leaves it set, which saves the next from moving a timer.
	alarm *deadline.Deadline
}

func (who *callers) stopTimers() {
	who.deadline.Stop()
	who.alarm.Stop()
}

// A call is one use of a direction.
type call struct {
	who     *callers
	timeout time.Duration // zero does what it can at once, and a negative one has no end
	until   time.Time     // zero before the first wait, so that most calls never read the clock
	polled  bool
}

// forever is the timeout of a call that only the connection's deadline ends.
const forever = -1

// interruption returns the reason why the application's calls in a direction must end, or nil.
func (c *Conn) interruption(who *callers) error {
	switch {
	case !c.inUse():
		return c.closedErr()
	case who.deadline.Passed():
		return os.ErrDeadlineExceeded
	}
	return nil
}

// enter waits until the call has its direction to itself. Unless it fails, leave follows.
func (c *Conn) enter(k *call) error {
	err := c.interruption(k.who)
	for err == nil && k.who.busy {
		k.who.queued = true
		err = cmp.Or(c.pause(k, nil), c.interruption(k.who))
	}
	if err == nil {
		k.who.busy = true
	}
	return err
}

func (who *callers) leave() {
	who.busy = false
	if who.queued {
		who.queued = false
		who.ready.Wake()
	}
}

// pause is for a call that has flushed, and can do nothing now. It returns nil when that may have changed.
func (c *Conn) pause(k *call, spins *poller.Backoff) error {
	if k.timeout >= 0 {
		mayWait, err := c.checkTimeout(k)
		if !mayWait {
			return err
		}
	}
	slept := c.runner.callers.WaitFlushed(context.Background(), &k.who.ready, spins)
	if slept {
		c.parks++
	}
	return nil
}

// checkTimeout sees that a wait would end in time. If there must be none, err is pause's result.
func (c *Conn) checkTimeout(k *call) (mayWait bool, err error) {
	switch {
	case k.timeout == 0 && k.polled:
		return false, ErrNotReady
	case k.timeout == 0: // what the call lacks may be in the completion queue
		k.polled = true
		c.runner.callers.Poll()
		return false, nil
	}
	now, who := time.Now(), k.who
	if k.until.IsZero() {
		k.until = now.Add(k.timeout)
	}
	if !now.Before(k.until) {
		return false, ErrNotReady
	}
	if who.alarm == nil {
		who.alarm = deadline.New(&c.runner.mu, who.ready.Wake)
	}
	who.alarm.SetBy(k.until)
	return !who.alarm.Passed(), nil
}

// Ready reports whether a call in that direction would return at once, with bytes or with an error.
func (c *Conn) Ready(d Direction) bool {
	c.runner.mu.Lock()
	defer c.runner.mu.Unlock()
	return c.ready(d)
}

func (c *Conn) ready(d Direction) bool {
	s := &c.stream
	if d == Reading {
		return s.HasBytes() || s.AtEOF() || c.hasEnded()
	}
	return !s.CanWrite() || !c.writes.busy && s.WouldWrite()
}

// Await returns once Ready has been true.
func (c *Conn) Await(d Direction) {
	c.runner.mu.Lock()
	defer c.runner.mu.Unlock()
	for !c.ready(d) {
		who := &c.reads
		switch {
		case d == Reading:
			c.runner.link.NoteReaderWaits()
		case c.writes.busy:
			who, c.writes.queued = &c.writes, true
		default:
			who = &c.writes
			c.stream.WatchWritable()
		}
		c.wait(context.Background(), who, nil)
	}
}

// A Round is one look at many connections, by a caller who never waits and will be back soon.
// That caller does the polling. The zero value is ready.
type Round struct{ polled *poller.Poller }

// Ready is c's, but first takes what the device has for c, unless the round has just done so.
func (r *Round) Ready(c *Conn, d Direction) bool {
	c.runner.mu.Lock()
	defer c.runner.mu.Unlock()
	if c.ready(d) {
		return true
	}
	if d == Reading {
		c.runner.link.NoteReaderWaits()
	}
	r.polled = c.runner.callers.PollOnce(r.polled)
	return c.ready(d)
}
