package engine

import (
	"errors"
	"io"
	"net"
	"syscall"
	"time"
)

// maxReadBuffer bounds SetReadBuffer.
const maxReadBuffer = 8 << 20

// Read is net.Conn's. Bytes that have arrived come before any error of the peer's.
func (c *Conn) Read(p []byte) (int, error) { return c.ReadWithin(p, forever) }

// ReadWithin is Read, but fails with ErrNotReady after timeout. With a timeout of zero
// it does not wait, and a negative one has no end.
func (c *Conn) ReadWithin(p []byte, timeout time.Duration) (n int, err error) {
	r, k := c.runner, call{who: &c.reads, timeout: timeout}
	r.mu.Lock()
	if len(p) == 0 {
		if !c.inUse() {
			err = net.ErrClosed
		}
		r.mu.Unlock()
		return 0, err
	}
	err = c.enter(&k)
	if err == nil {
		c.stream.SetReading(true)
		n, err = c.awaitBytes(&k, p)
		if err == nil && n < len(p) && c.stream.HasBytes() {
			n += c.take(p[n:])
			r.flush()
		}
		c.endRead()
	}
	r.mu.Unlock()
	return n, err
}

func (c *Conn) endRead() {
	c.stream.SetReading(false)
	c.reads.leave()
}

// awaitBytes waits until the stream has unread bytes, or some have gone straight to p. It
// returns how many have, or else why none will come.
func (c *Conn) awaitBytes(k *call, p []byte) (n int, err error) {
	r, s := c.runner, &c.stream
	for !s.HasBytes() {
		switch {
		case s.AtEOF():
			return 0, io.EOF
		case c.hasEnded():
			return 0, c.reportFailure()
		}
		s.Offer(p)
		err = c.pause(k, &r.readSpins)
		n = s.Withdraw()
		if n > 0 {
			break
		}
		if err == nil {
			err = c.interruption(k.who)
		}
		if err != nil {
			return 0, err
		}
	}
	return n, nil
}

// reportFailure returns failure, and notes that the application has been told of it.
func (c *Conn) reportFailure() error {
	err := c.failure()
	c.resetReported = errors.Is(err, syscall.ECONNRESET)
	return err
}

// take moves unread bytes to p. For a long copy it drops the lock, so that the trunk's
// other work goes on meanwhile.
func (c *Conn) take(p []byte) (n int) {
	r, s := c.runner, &c.stream
	for s.HasBytes() && n < len(p) {
		if n += s.Read(p[n:]); n == len(p) || !s.HasBytes() {
			break
		}
		piece := s.Take()
		r.unlock() // which lets the peer refill the ring during a long read
		copied := copy(p[n:], piece.Bytes())
		r.mu.Lock()
		s.Return(piece, copied)
		n += copied
	}
	return n
}

// CloseRead makes Read return io.EOF, and drops whatever the peer sends.
func (c *Conn) CloseRead() error { return c.whileInUse(c.stream.CloseRead) }

// SetReadBuffer lets the peer write n bytes ahead of the reader, if that is more than usual.
func (c *Conn) SetReadBuffer(n int) error {
	// A window is only renewed when half of it is left.
	return c.whileInUse(func() { c.stream.SetLeastWindow(2 * uint64(max(0, min(n, maxReadBuffer)))) })
}
