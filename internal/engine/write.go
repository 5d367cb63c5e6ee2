package engine

import (
	"errors"
	"syscall"
	"time"

	"github.com/rdmanet/rdmanet/internal/engine/onesided"
	"github.com/rdmanet/rdmanet/internal/engine/trunk"
)

// Write sends p as one piece of the stream. It returns once the device has the bytes, so
// that they arrive even if the process dies next. The count is exact.
func (c *Conn) Write(p []byte) (int, error) { return c.WriteWithin(p, forever) }

// WriteWithin is Write, but fails with ErrNotReady after timeout, which is as for ReadWithin.
func (c *Conn) WriteWithin(p []byte, timeout time.Duration) (n int, err error) {
	r, w := c.runner, &c.writes
	r.mu.Lock()
	if len(p) > 0 && !w.busy && !w.deadline.Passed() && r.link.AllQueued()+len(p) < r.sentAtExit && len(p) <= c.stream.ShortLimit() {
		// Most writes need not wait for anything.
		r.posted(c.stream.WriteShort(p))
		r.mu.Unlock()
		return len(p), nil
	}
	k := writeCall{call: call{who: w, timeout: timeout}}
	n, err = c.beginWrite(&k, len(p))
	if k.entered {
		n, err = c.write(&k, p)
		c.writes.leave()
	}
	r.mu.Unlock()
	return n, err
}

// A writeCall is a call that writes.
type writeCall struct {
	call
	entered bool             // it has the direction to itself, until leave
	stalled bool             // it has waited for the peer's credit
	region  *onesided.Region // that it writes from, or nil
}

// beginWrite lets a write of n bytes enter. If it has not, the result is the write's.
func (c *Conn) beginWrite(k *writeCall, n int) (int, error) {
	err := c.enter(&k.call)
	if err != nil {
		return 0, err
	}
	if n > 0 && c.stream.CanWrite() {
		k.entered = true
		return 0, nil
	}
	c.writes.leave()
	if c.dropWrite(n) {
		return n, nil
	}
	return 0, c.writeErr(k)
}

// dropWrite reports whether a Write of n bytes succeeds although the peer has closed.
// On TCP the first one does, unless the peer left bytes unread, and protocols such as
// TLS count on that for their last message.
func (c *Conn) dropWrite(n int) bool {
	s := &c.stream
	if s.Ending() != trunk.NotEnding || !c.peerClosedInOrder() || s.PeerRead() != s.Stats().BytesWritten ||
		c.closer.droppedWrite > 0 || n > defaultWindow/2 {
		return false
	}
	c.closer.droppedWrite = n
	return true
}

// writeErr returns the reason why k must end, or nil.
func (c *Conn) writeErr(k *writeCall) error {
	err := c.interruption(k.who)
	switch {
	case err != nil:
		return err
	case c.stream.CanWrite() && k.region != nil:
		return k.region.Err()
	case c.stream.CanWrite():
		return nil
	case c.stream.Ending() == trunk.Fin:
		return syscall.EPIPE
	case errors.Is(c.failure(), syscall.ECONNRESET) && (c.resetReported || c.stream.PeerSentEOF()):
		return syscall.EPIPE // TCP too reports a reset only once, and not behind EOF
	}
	return c.reportFailure()
}

// write sends p, which is not empty, for a call that has entered.
func (c *Conn) write(k *writeCall, p []byte) (n int, err error) {
	r, s := c.runner, &c.stream
	if !r.link.CanSend() { // a free place or a slot may be lying in the completion queue
		r.callers.Poll()
	}
	if len(p) <= s.ShortLimit() {
		r.posted(s.WriteShort(p))
		return len(p), c.awaitDevice(k)
	}
	left, err := c.send(k, trunk.Write{Bytes: p})
	switch n = len(p) - len(left.Bytes); {
	case err == nil:
		err = c.awaitDevice(k)
	case n > 0:
	case errors.Is(err, ErrNotReady) && s.WouldWrite(): // it has no turn among the bulk writers, but must get on too
		n = min(len(p), s.ShortLimit())
		r.posted(s.WriteShort(p[:n]))
	case errors.Is(err, syscall.EPIPE) && c.dropWrite(len(p)): // the peer has closed during the wait
		return len(p), nil
	}
	return n, err
}

// send has the link take w, and returns what is left of it.
func (c *Conn) send(k *writeCall, w trunk.Write) (left trunk.Write, err error) {
	r, s := c.runner, &c.stream
	s.BeginWrite(w)
	r.flush()
	for s.Unwritten() > 0 && err == nil && !s.WriteIsStale() {
		err = c.writeErr(k)
		dst, src := s.Turn()
		switch {
		case err != nil:
		case dst != nil:
			r.mu.Unlock()
			copy(dst, src)
			r.mu.Lock()
			s.EndTurn(len(src))
			r.flush()
			r.callers.Poll() // to get back the slot before it, which is still in the cache
		default:
			c.noteStall(k)
			err = c.pause(&k.call, &r.writeSpins)
		}
	}
	left = s.EndWrite()
	r.flush()
	return left, err
}

func (c *Conn) noteStall(k *writeCall) {
	if !k.stalled && c.stream.LacksCredit() {
		k.stalled = true
		c.stalls++
		metrics.stalls.Add(1)
	}
}

// awaitDevice waits while the device is so far behind that the stream's bytes would be lost
// with the process.
func (c *Conn) awaitDevice(k *writeCall) (err error) {
	for err == nil && c.stream.AwaitDevice(c.runner.sentAtExit) && !c.stream.BytesArrived() {
		err = c.writeErr(k)
		if err == nil {
			err = c.pause(&k.call, &c.runner.writeSpins)
		}
	}
	return err
}

// WriteBuffers is Write for the concatenation of bufs. Short ones share a frame.
func (c *Conn) WriteBuffers(bufs [][]byte) (written int64, err error) {
	total := 0
	for _, p := range bufs {
		total += len(p)
	}
	r, k := c.runner, writeCall{call: call{who: &c.writes, timeout: forever}}
	r.mu.Lock()
	defer r.mu.Unlock()
	n, err := c.beginWrite(&k, total)
	if !k.entered {
		return int64(n), err
	}
	defer c.writes.leave()
	buf := copyBuffers.Get().(*[copySize]byte)
	defer copyBuffers.Put(buf)
	for len(bufs) > 0 && err == nil {
		var p []byte
		p, bufs = joinShort(bufs, buf[:0:bulkRead])
		if len(p) > 0 {
			n, err = c.write(&k, p)
			written += int64(n)
		}
	}
	return written, err
}

// joinShort returns the first of bufs, or as many of them as fit into buf, and the others.
func joinShort(bufs [][]byte, buf []byte) (first []byte, others [][]byte) {
	if len(bufs) == 1 || len(bufs[0])+len(bufs[1]) > cap(buf) {
		return bufs[0], bufs[1:]
	}
	for len(bufs) > 0 && len(buf)+len(bufs[0]) <= cap(buf) {
		buf, bufs = append(buf, bufs[0]...), bufs[1:]
	}
	return buf, bufs
}

// CloseWrite ends the stream to the peer, behind all that was written.
func (c *Conn) CloseWrite() error { return c.whileInUse(func() { c.stream.End(trunk.Fin) }) }
