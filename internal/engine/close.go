package engine

import (
	"context"
	"errors"
	"fmt"
	"net"
	"syscall"
	"time"

	"github.com/rdmanet/rdmanet/internal/transport/fabric"
)

// ErrUnconfirmed is matched by the error of a Close that does not know whether
// the peer has all that was written.
var ErrUnconfirmed = errors.New("delivery is unconfirmed")

// whileInUse runs f under the lock, unless the application has closed c.
func (c *Conn) whileInUse(f func()) error {
	c.mu.Lock()
	defer c.unlock()
	if !c.closer.inUse() {
		return net.ErrClosed
	}
	f()
	return nil
}

// SetLinger sets how long Close waits without progress. Zero makes Close a
// reset, and a negative time restores the default.
func (c *Conn) SetLinger(d time.Duration) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closer.closed() {
		return net.ErrClosed
	}
	c.closer.linger = min(d, longest)
	return nil
}

// Close ends the connection, and a Shutdown that is under way. It waits until
// the peer's memory holds all that was written, as long as that makes progress. It
// returns nil only if that is so, or if the peer has said that it reads no more.
func (c *Conn) Close() error {
	c.mu.Lock()
	defer c.unlock()
	cl := &c.closer
	if cl.closed() {
		return net.ErrClosed
	}
	if cl.linger == 0 {
		c.beginClose(resetQueued)
		return nil
	}
	host, silentHosts := c.info.Remote.Addr(), &c.engine.silentHosts
	if cl.timeout = cl.usualTimeout(); cl.linger < 0 && silentHosts.silentSince(host, c.lastHeard(), c.now()) {
		cl.timeout = silentCloseTimeout
	}
	if _, ok := c.ep.(fabric.Acknowledger); ok {
		cl.ackCheckAt = c.now() + firstAckCheck
	}
	c.beginClose(closeQueued)
	for c.phase != finished && cl.timeout != 0 && !cl.arrived && cl.peer != peerClosed {
		c.member.Wait(context.Background(), &c.changed, &c.writes.spins)
	}
	cl.timeout, cl.ackCheckAt = 0, 0

	var err error
	switch {
	case cl.arrived, cl.peer == peerClosed:
		return nil
	case c.phase != finished:
		err = fmt.Errorf("%w: the peer does not answer; still trying in the background", ErrUnconfirmed)
		if now := c.now(); now-cl.lastProgress >= cl.usualTimeout() {
			silentHosts.add(host, now)
		}
	case cl.peer != peerOpen, c.prober.confirmed == c.tx.written:
		return nil
	default:
		err = fmt.Errorf("%w: %w", ErrUnconfirmed, c.life.cause)
	}
	metrics.unconfirmed.Add(1)
	return err
}

// firstAckCheck is longer than a running peer takes to answer a probe nearby.
const firstAckCheck = 2 * time.Millisecond

// checkAcknowledged ends the wait of Close if the peer's kernel has all that was sent.
// The connection stays until the peer's process has answered the probe.
func (c *Conn) checkAcknowledged(now time.Duration) {
	cl := &c.closer
	if ep, ok := c.ep.(fabric.Acknowledger); ok && cl.lastFrameSent() && ep.Acknowledged() {
		cl.arrived, cl.ackCheckAt = true, 0
		c.changed.Wake()
		return
	}
	cl.ackCheckAt = now + max(firstAckCheck, (now-cl.lastProgress)/8)
}

// Abandon closes c without waiting, unless it is closed already.
func (c *Conn) Abandon() { _ = c.whileInUse(func() { c.beginClose(closeQueued) }) }

// Shutdown closes c and waits until the peer has closed too. It returns nil
// only if the peer's application had read all that was written.
func (c *Conn) Shutdown(ctx context.Context) error {
	c.mu.Lock()
	defer c.unlock()
	cl := &c.closer
	if !cl.inUse() {
		return net.ErrClosed
	}
	c.beginClose(shutdownQueued)
	for c.phase != finished && cl.shuttingDown() && cl.peer != peerClosed && ctx.Err() == nil {
		c.awaitChange(ctx)
	}
	if !cl.shuttingDown() {
		return net.ErrClosed
	}
	c.beginClose(closeQueued)
	switch {
	case cl.peerClosedInOrder():
		if unread := c.tx.written - cl.peerRead + uint64(cl.droppedWrite); unread > 0 {
			return fabric.Failure(syscall.EPIPE, fmt.Sprintf("the peer closed with %d bytes unread", unread))
		}
		return nil
	case c.phase == finished:
		return c.life.cause
	}
	return ctx.Err()
}

// beginClose stops the application's use of c, and has the peer told.
func (c *Conn) beginClose(queued closeState) {
	c.closer.begin(queued, c.now())
	c.reads.disabled = true
	c.reads.alarm.Stop()
	c.writes.alarm.Stop()
	c.reads.deadline.Stop()
	c.writes.deadline.Stop()
	if c.block == nil && !c.reads.copying { // the slots are gone, but not the spill
		c.rx.dropAll()
	}
	if c.memory != nil {
		c.memory.Stop(net.ErrClosed)
	}
	c.wakeAll()
	c.schedule()
}
