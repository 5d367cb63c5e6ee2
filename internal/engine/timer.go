package engine

import (
	"fmt"
	"syscall"
	"time"

	"github.com/rdmanet/rdmanet/internal/transport/fabric"
)

// This file holds all that happens to a connection because time passes. Times are
// on the engine's clock, and zero means never.

// A timer that is more than maxLateness late shows that this process has not been
// running. The peer is not to blame for that, and gets the time back, up to maxGrace.
const (
	maxLateness = 50 * time.Millisecond
	maxGrace    = time.Second
)

// A connTimer is the one timer that a connection's slow work shares. It only hands
// the connection to the sweeper, so that one goroutine does the work of all.
type connTimer struct {
	timer *time.Timer
	at    time.Duration

	// graceUntil is the earliest time at which the connection gives up on anything.
	graceUntil time.Duration

	listed bool // the sweeper has the connection in its list
}

func (t *connTimer) stop() {
	if t.timer != nil {
		t.timer.Stop()
	}
}

// sweepSoon has the next sweep visit c.
func (c *Conn) sweepSoon() {
	if !c.timer.listed {
		c.timer.listed = true
		c.engine.sweeper.add((*sweptConn)(c))
	}
}

// sweptConn is a Conn as the sweeper sees it.
type sweptConn Conn

func (s *sweptConn) sweep() {
	c := (*Conn)(s)
	if !c.mu.TryLock() { // one connection must not keep the sweeper from the others
		c.engine.sweeper.add(s)
		return
	}
	defer c.unlock()
	c.timer.listed = false
	if c.phase == finished {
		return
	}
	c.rx.sweep(c.reads.active > 0)
	c.sweepIfUnread()
	if now := c.now(); isDue(c.timer.at, now) {
		if late := now - c.timer.at; late > maxLateness {
			c.timer.graceUntil = now + min(late, maxGrace)
		}
		c.timer.at = 0
		c.expire(now)
		c.schedule()
	}
}

func isDue(at, now time.Duration) bool { return at != 0 && now >= at }

// earliest returns the first of the given times.
func earliest(times ...time.Duration) (first time.Duration) {
	for _, at := range times {
		if at != 0 && (first == 0 || at < first) {
			first = at
		}
	}
	return first
}

// lastHeard is when the device last reported anything for c.
func (c *Conn) lastHeard() time.Duration {
	return max(c.life.startedAt, c.engine.clock.at(c.member.LastDelivery()))
}

// giveUpAt is the next time at which the connection stops waiting for something.
func (c *Conn) giveUpAt() (at time.Duration) {
	switch c.phase {
	case connecting:
		at = c.life.openBy
	case connected:
		at = earliest(c.prober.deadAt(c.lastHeard()), c.closer.timeoutAt(), c.closer.abandonAt())
	case draining:
		at = c.life.drainBy
	}
	if at == 0 {
		return 0
	}
	return max(at, c.timer.graceUntil)
}

// expire does whatever has come due.
func (c *Conn) expire(now time.Duration) {
	if c.phase == connected {
		if isDue(c.prober.nudgeAt, now) {
			c.prober.nudge(now)
		}
		if isDue(c.prober.keepAliveAt(c.lastHeard()), now) {
			c.prober.want()
		}
		if isDue(c.rx.size.checkAt(), now) {
			c.rx.checkSize(now)
		}
		if isDue(c.closer.ackCheckAt, now) {
			c.checkAcknowledged(now)
		}
		c.flush()
	}
	if isDue(c.giveUpAt(), now) {
		c.member.Drain() // what has been waited for may be lying in the queue
	}
	if isDue(c.giveUpAt(), now) {
		c.giveUp(now)
	}
}

// giveUp ends the waits that have lasted too long.
func (c *Conn) giveUp(now time.Duration) {
	switch {
	case c.phase == connecting:
		c.abort(errNoOpen)
	case c.phase == draining:
		c.finish()
	case isDue(c.closer.timeoutAt(), now):
		c.closer.timeout = 0
		c.changed.Wake()
	default:
		silence := (now - c.lastHeard()).Round(time.Second)
		c.abort(fabric.Failure(syscall.ETIMEDOUT, fmt.Sprintf("no answer from the peer for %v", silence)))
	}
}

// schedule sets the timer for the next thing due, unless it is set for sooner.
func (c *Conn) schedule() {
	t, next := &c.timer, c.giveUpAt()
	if c.phase == connected {
		next = earliest(next, c.prober.nudgeAt, c.prober.keepAliveAt(c.lastHeard()), c.rx.size.checkAt(), c.closer.ackCheckAt)
	}
	if next == 0 || t.at != 0 && t.at <= next {
		return
	}
	if t.at = next; t.timer != nil {
		t.timer.Reset(next - c.now())
		return
	}
	t.timer = time.AfterFunc(next-c.now(), func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.sweepSoon()
	})
}
