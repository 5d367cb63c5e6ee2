package engine

import (
	"context"
	"errors"
	"io"
	"net"
	"time"

	"github.com/rdmanet/rdmanet/internal/deadline"
	"github.com/rdmanet/rdmanet/internal/engine/poller"
)

// A Direction is reading or writing.
type Direction uint8

// The directions. They can index an array of length Directions.
const (
	Reading Direction = iota
	Writing
	Directions
)

// ErrNotReady says that a call's timeout passed. The connection is still usable.
var ErrNotReady = errors.New("not ready")

// An alarm wakes all the calls of one direction when the first of their timeouts passes.
// The others then set it again. A call that returns leaves it set, which costs at most
// one needless wake-up, and saves the next call from moving a timer.
type alarm struct {
	deadline.Deadline
	at time.Time
}

// A patience is how long one call may still wait.
type patience struct {
	timeout time.Duration
	until   time.Time // zero before the first wait, so that most calls never read the clock
	polled  bool
}

// wait is called when a call can do nothing now. It reports whether to try again.
func (c *Conn) waitWithin(who *callers, left *patience, spins *poller.Backoff) bool {
	switch {
	case left.timeout == 0 && left.polled:
		return false
	case left.timeout == 0: // what the call lacks may be in the completion queue
		left.polled = true
		c.flush()
		c.member.Poll()
		return true
	case left.timeout > 0:
		now := time.Now()
		if left.until.IsZero() {
			left.until = now.Add(left.timeout)
		}
		if !now.Before(left.until) {
			return false
		}
		if a := &who.alarm; a.at.IsZero() || a.Passed() || left.until.Before(a.at) {
			a.at = left.until
			if a.Set(a.at); a.Passed() {
				return true
			}
		}
	}
	c.member.Wait(context.Background(), &who.ready, spins)
	return true
}

// ReadWithin is Read with a timeout of its own.
func (c *Conn) ReadWithin(buf []byte, timeout time.Duration) (n int, err error) {
	r, left := &c.reads, patience{timeout: timeout}
	c.mu.Lock()
	r.active++
	defer c.endRead()
	for !c.readable() || r.copying {
		if !c.waitWithin(r, &left, c.noteReaderWaits()) {
			return 0, ErrNotReady
		}
	}
	switch {
	case !c.closer.inUse():
		return 0, net.ErrClosed
	case c.rx.hasBytes():
		r.replyExpected = false
		return c.take(buf), nil
	case c.rx.ended:
		return 0, io.EOF
	}
	return 0, c.life.cause
}

func (c *Conn) readable() bool {
	return c.rx.hasBytes() || c.rx.ended || c.phase == finished || !c.closer.inUse()
}

// WriteWithin is Write with a timeout of its own.
func (c *Conn) WriteWithin(buf []byte, timeout time.Duration) (n int, err error) {
	w, left := &c.writes, patience{timeout: timeout}
	c.mu.Lock()
	defer c.unlock()
	for w.active > 0 {
		if !c.waitWithin(w, &left, nil) {
			return 0, ErrNotReady
		}
	}
	if err := c.writeErr(); err != nil || len(buf) == 0 {
		dropped, err := c.refuseWrite(len(buf), err)
		return int(dropped), err
	}
	w.active++
	n, err = c.writeWithin(buf, &left)
	w.active--
	w.ready.Wake() // another call may be waiting for its turn
	return n, err
}

func (c *Conn) writeWithin(buf []byte, left *patience) (n int, err error) {
	c.noteWrite()
	small := c.tx.startWrite(len(buf))
	for err == nil {
		copied := c.fill(buf[n:], len(buf)-n, small)
		if n += copied; n == len(buf) {
			if small {
				c.tx.endSmallWrite()
			}
			return n, nil
		}
		if copied == 0 {
			if c.tx.noteStall() && !left.polled {
				c.countStall()
			}
			if !c.waitWithin(&c.writes, left, &c.writes.spins) {
				return n, ErrNotReady
			}
		}
		err = c.writeErr()
	}
	return n, err
}

// acceptsWrite reports whether a write would take at least one byte, or fail.
func (c *Conn) acceptsWrite() bool {
	tx := &c.tx
	room := tx.isOpen() && !tx.isFull() || tx.credit.hasSpareSlot() && tx.canOpen()
	return c.writeErr() != nil || c.phase == connected && c.writes.active == 0 && tx.written < tx.credit.limit && room
}

func (c *Conn) ready(d Direction) bool {
	if d == Reading {
		return c.readable()
	}
	return c.acceptsWrite()
}

// Ready reports whether a call would return at once.
func (c *Conn) Ready(d Direction) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.ready(d)
}

// Await returns once c has been ready.
func (c *Conn) Await(d Direction) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for !c.ready(d) {
		cond := &c.writes.ready
		if d == Reading {
			c.noteReaderWaits()
			cond = &c.reads.ready
		} else {
			c.tx.noteStall()
		}
		c.member.Wait(context.Background(), cond, nil)
	}
}
