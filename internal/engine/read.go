package engine

import (
	"context"
	"io"
	"net"
	"os"

	"github.com/rdmanet/rdmanet/internal/engine/poller"
)

// Read is net.Conn's. Bytes that have arrived come before any error of the peer's.
func (c *Conn) Read(p []byte) (n int, err error) {
	c.mu.Lock()
	if r := &c.reads; r.active == 0 && !r.disabled && !r.deadline.Passed() && c.rx.takeFromFrame(p) {
		c.mu.Unlock()
		return len(p), nil
	}
	c.reads.active++
	if len(p) > 0 {
		if err = c.awaitBytes(); err == nil {
			n = c.take(p)
		}
	} else if !c.closer.inUse() {
		err = net.ErrClosed
	}
	c.endRead()
	return n, err
}

// endRead ends a call that is counted in reads.active, and releases the lock.
func (c *Conn) endRead() {
	if c.reads.active--; c.reads.active > 0 {
		c.reads.ready.Wake() // it may have waited for this call's copy
	}
	c.rx.sweepsSinceRead = 0
	c.sweepIfUnread()
	c.unlock()
}

// awaitBytes waits until the caller may take unread bytes, or returns why it
// never will.
func (c *Conn) awaitBytes() error {
	r := &c.reads
	for {
		switch {
		case !c.closer.inUse():
			return net.ErrClosed
		case r.deadline.Passed():
			return os.ErrDeadlineExceeded
		case r.disabled:
			return io.EOF
		case r.copying:
			c.member.Wait(context.Background(), &r.ready, nil)
			continue
		case c.rx.hasBytes():
			r.replyExpected = false
			return nil
		case c.rx.ended:
			return io.EOF
		case c.phase == finished:
			return c.life.cause
		}
		c.member.Wait(context.Background(), &r.ready, c.noteReaderWaits())
	}
}

// noteReaderWaits lets the ring grow, and releases the small writes that are being held,
// since the reader may be waiting for the reply to them. It returns the record of spins
// for this wait.
func (c *Conn) noteReaderWaits() *poller.Backoff {
	c.rx.size.readerWaited, c.tx.holding = true, false
	if c.reads.replyExpected {
		return &c.reads.replySpins
	}
	return &c.reads.spins
}

// take moves unread bytes to p, of which there is at least one.
func (c *Conn) take(p []byte) (n int) {
	for n < len(p) && c.rx.hasBytes() && !c.reads.disabled {
		copied := c.copyFor(&c.reads, p[n:], c.rx.peek())
		c.rx.advance(copied)
		if n += copied; copied > smallSlot && n < len(p) {
			c.flush() // so that the peer can refill the ring during a long read
		}
	}
	return n
}

// sweepIfUnread has the sweeper visit c, if slots or memory may otherwise be held
// for a Read that does not come.
func (c *Conn) sweepIfUnread() {
	if c.rx.arrivals.Len() > 0 && c.reads.active == 0 || c.rx.hasIdleSpill() {
		c.sweepSoon()
	}
}

// CloseRead makes Read return io.EOF, and drops whatever the peer sends.
func (c *Conn) CloseRead() error {
	return c.whileInUse(func() {
		c.reads.disabled = true
		c.reads.ready.Wake()
	})
}
