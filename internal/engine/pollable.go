package engine

import (
	"context"
	"io"
	"net"
	"time"

	"github.com/rdmanet/rdmanet/internal/deadline"
	"github.com/rdmanet/rdmanet/internal/engine/poller"
	"github.com/rdmanet/rdmanet/internal/pollable"
)

// Pollable returns c in the form that librdmanet needs. It is called at most once, and
// c's own reads, writes and deadlines are not used afterwards.
func (c *Conn) Pollable() pollable.Conn {
	p := &pollableConn{c: c}
	p.alarms[pollable.Read].Init(&c.mu, c.reads.ready.Wake)
	p.alarms[pollable.Write].Init(&c.mu, c.writes.ready.Wake)
	return p
}

type pollableConn struct {
	c      *Conn
	alarms [pollable.Directions]alarm // guarded by c.mu
}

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
func (p *pollableConn) wait(d pollable.Direction, left *patience, ready *poller.Cond, spins *poller.Backoff) bool {
	c := p.c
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
		if a := &p.alarms[d]; a.at.IsZero() || a.Passed() || left.until.Before(a.at) {
			a.at = left.until
			if a.Set(a.at); a.Passed() {
				return true
			}
		}
	}
	c.member.Wait(context.Background(), ready, spins)
	return true
}

func (p *pollableConn) Read(buf []byte, timeout time.Duration) (n int, err error) {
	c, r, left := p.c, &p.c.reads, patience{timeout: timeout}
	c.mu.Lock()
	r.active++
	defer c.endRead()
	for !c.readable() || r.copying {
		if !p.wait(pollable.Read, &left, &r.ready, c.noteReaderWaits()) {
			return 0, pollable.ErrNotReady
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

func (p *pollableConn) Write(buf []byte, timeout time.Duration) (n int, err error) {
	c, w, left := p.c, &p.c.writes, patience{timeout: timeout}
	c.mu.Lock()
	defer c.unlock()
	for w.active > 0 {
		if !p.wait(pollable.Write, &left, &w.ready, nil) {
			return 0, pollable.ErrNotReady
		}
	}
	if err := c.writeErr(); err != nil || len(buf) == 0 {
		dropped, err := c.refuseWrite(len(buf), err)
		return int(dropped), err
	}
	w.active++
	n, err = p.write(buf, &left)
	w.active--
	w.ready.Wake() // another call may be waiting for its turn
	return n, err
}

func (p *pollableConn) write(buf []byte, left *patience) (n int, err error) {
	c := p.c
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
			if !p.wait(pollable.Write, left, &c.writes.ready, &c.writes.spins) {
				return n, pollable.ErrNotReady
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

func (p *pollableConn) ready(d pollable.Direction) bool {
	if d == pollable.Read {
		return p.c.readable()
	}
	return p.c.acceptsWrite()
}

func (p *pollableConn) Ready(d pollable.Direction) bool {
	p.c.mu.Lock()
	defer p.c.mu.Unlock()
	return p.ready(d)
}

func (p *pollableConn) Await(d pollable.Direction) {
	c := p.c
	c.mu.Lock()
	defer c.mu.Unlock()
	for !p.ready(d) {
		cond := &c.writes.ready
		if d == pollable.Read {
			c.noteReaderWaits()
			cond = &c.reads.ready
		} else {
			c.tx.noteStall()
		}
		c.member.Wait(context.Background(), cond, nil)
	}
}

func (p *pollableConn) CloseWrite() error { return p.c.CloseWrite() }

func (p *pollableConn) Close() error {
	err := p.c.Close()
	p.c.mu.Lock()
	defer p.c.mu.Unlock()
	for d := range p.alarms {
		p.alarms[d].Stop()
	}
	return err
}
