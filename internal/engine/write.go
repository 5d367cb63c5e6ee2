package engine

import (
	"context"
	"errors"
	"net"
	"os"
	"syscall"

	"github.com/rdmanet/rdmanet/internal/engine/wire"
)

// Write sends p as one piece of the stream. It returns once the bytes lie in
// registered memory and are covered by credit; the count is exact.
func (c *Conn) Write(p []byte) (int, error) {
	c.mu.Lock()
	switch usable := c.writes.active == 0 && c.phase == connected && c.writeErr() == nil; {
	case usable && c.tx.addToHeldFrame(p):
		c.mu.Unlock()
		return len(p), nil
	case usable && c.tx.openWholeFrame(p):
		// The message leaves first, and whatever else is due can wait for it.
		c.noteWrite()
		c.seal(wire.Data, 0)
		c.post()
		c.unlock()
		return len(p), nil
	}
	n, err := c.writeAndUnlock([][]byte{p}, len(p))
	return int(n), err
}

// WriteBuffers is Write for the concatenation of bufs.
func (c *Conn) WriteBuffers(bufs [][]byte) (int64, error) {
	if len(bufs) == 1 { // Write has shorter paths for small messages
		n, err := c.Write(bufs[0])
		return int64(n), err
	}
	total := 0
	for _, p := range bufs {
		total += len(p)
	}
	c.mu.Lock()
	return c.writeAndUnlock(bufs, total)
}

func (c *Conn) writeAndUnlock(bufs [][]byte, total int) (int64, error) {
	c.excludeWriters()
	n, err := c.write(bufs, total)
	c.admitWriters()
	return n, err
}

// excludeWriters keeps other writes out while this one drops the lock.
func (c *Conn) excludeWriters() {
	if !c.writeMu.TryLock() {
		c.mu.Unlock()
		c.writeMu.Lock()
		c.mu.Lock()
	}
	c.writes.active++
}

// admitWriters undoes excludeWriters, and releases the lock.
func (c *Conn) admitWriters() {
	c.writes.active--
	c.unlock()
	c.writeMu.Unlock()
}

// write copies bufs, which have left bytes in all, into frames.
func (c *Conn) write(bufs [][]byte, left int) (int64, error) {
	if err := c.writeErr(); err != nil || left == 0 {
		return c.refuseWrite(left, err)
	}
	c.noteWrite()
	start, small := c.tx.written, c.tx.startWrite(left)
	for _, p := range bufs {
		for len(p) > 0 {
			n := c.fill(p, left, small)
			if p, left = p[n:], left-n; left == 0 {
				break
			}
			if n == 0 {
				c.awaitRoom()
			}
			if err := c.writeErr(); err != nil {
				return int64(c.tx.written - start), err
			}
		}
	}
	if small {
		c.tx.endSmallWrite()
	}
	return int64(c.tx.written - start), nil
}

// refuseWrite returns the result of a write of n bytes that is empty, or meets err at once.
func (c *Conn) refuseWrite(n int, err error) (int64, error) {
	if errors.Is(err, syscall.EPIPE) && c.closer.dropWrite(n, c.tx.written) {
		return int64(n), nil
	}
	return 0, err
}

// noteWrite records what tells later waits whether to spin.
func (c *Conn) noteWrite() {
	c.member.NoteWrite()
	c.reads.replyExpected = true
}

func (c *Conn) writeErr() error {
	switch {
	case !c.closer.inUse():
		return net.ErrClosed
	case c.writes.deadline.Passed():
		return os.ErrDeadlineExceeded
	case c.closer.state != writable, c.closer.peerClosedInOrder():
		return syscall.EPIPE
	case c.phase == finished:
		return c.life.cause
	}
	return nil
}

// awaitRoom waits for credit, for a buffer, or for room in the send queue.
func (c *Conn) awaitRoom() {
	if c.tx.noteStall() {
		c.countStall()
	}
	c.member.Wait(context.Background(), &c.writes.ready, &c.writes.spins)
}

func (c *Conn) countStall() {
	c.stats.Stalls++
	metrics.stalls.Add(1)
}

// fill copies a start of p into the open frame and returns its length, which is
// zero if there is no room. The write has left bytes to go, p's among them.
func (c *Conn) fill(p []byte, left int, small bool) int {
	if c.phase != connected {
		return 0
	}
	n := c.copyFor(&c.writes, c.tx.reserve(left, small), p)
	c.commit(n)
	return n
}

// commit adds n bytes to the open frame, and sends it if they have filled it.
func (c *Conn) commit(n int) {
	if c.tx.commit(n); n > 0 && c.tx.isFull() && c.phase == connected && c.closer.maySend() {
		c.sendFullFrame()
	}
}

// sendFullFrame seals the open frame. If that is large, it goes to the device at
// once, which can then send it while the next is being filled.
func (c *Conn) sendFullFrame() {
	large := c.tx.open.isLarge()
	if c.seal(wire.Data, 0); large {
		c.flush()
		c.member.Poll() // to get back the slot before it, which is still in the cache
	}
}

// CloseWrite ends the stream to the peer, behind all that was written.
func (c *Conn) CloseWrite() error {
	return c.whileInUse(func() {
		c.closer.closeWrite()
		c.writes.ready.Wake()
	})
}
