package engine

import (
	"context"
	"errors"
	"syscall"
	"time"

	"go.uber.org/zap"

	"github.com/rdmanet/rdmanet/internal/transport/fabric"
)

// This file ends the use of the transport, and gives back what a connection holds.

// drainGrace bounds the wait for a flush, which a removed device never makes.
const drainGrace = 250 * time.Millisecond

// lifetime is what a connection knows of its beginning and its end.
type lifetime struct {
	opened      bool          // Open has arrived; on the dialer, has been sent
	established bool          // an application has, or may get, the connection
	openBy      time.Duration // when an acceptor stops waiting for Open
	startedAt   time.Duration // when frames began to flow

	cause     error         // why the transport ended; nil if it has not, or this end ended it
	flushed   bool          // a receive has failed, so no later one will succeed
	drainDone bool          // nothing more can arrive, and finishDraining has been started
	drainBy   time.Duration // when the phase draining ends

	users           int  // goroutines that use the endpoint or its buffers without the lock
	loans           int  // large slots that the other side of a copy has
	closeAfterLoans bool // the last of those to come back closes the endpoint
}

// transportDown is called by the transport when the connection has ended.
func (c *Conn) transportDown(err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.down(err, false)
}

// down starts the end of a connection whose transport has failed. Completions
// and events come in any order, so the end itself waits until a flushed
// receive shows that nothing more can arrive, and the device has given back any region.
func (c *Conn) down(err error, recvFailed bool) {
	if c.phase == finished {
		return
	}
	life := &c.life
	if life.cause == nil && !errors.Is(err, fabric.ErrFlushed) {
		life.cause = err
	}
	if c.phase != draining {
		c.phase, life.drainBy = draining, c.now()+drainGrace
		c.batch.Recvs, c.batch.Sends = c.batch.Recvs[:0], c.batch.Sends[:0]
	}
	// The flush may come before the completion or the event that gives its cause.
	life.flushed = life.flushed || recvFailed
	if !life.drainDone && life.cause != nil && (life.flushed || c.rx.posted.Len() == 0) && !c.tx.regionOutstanding() {
		life.drainDone = true
		go c.finishDraining()
	}
	c.schedule()
}

// finishDraining ends the connection behind the completions that are still in the
// queue, which may confirm a Close.
func (c *Conn) finishDraining() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.member.Drain()
	c.finish()
}

// abort ends a connection that this end has given up on. The device is stopped first
// and the queue drained after that, since whatever the device has confirmed to the
// peer must still reach Read.
func (c *Conn) abort(err error) {
	if c.phase < draining {
		go func() {
			c.mu.Lock()
			defer c.mu.Unlock()
			if c.phase != finished {
				c.unlocked(func() { c.ep.Abort(err) })
			}
		}()
	}
	c.down(err, false)
}

// fail ends the connection now. It is for when nobody will read what may still
// arrive, or the peer is at fault.
func (c *Conn) fail(err error) {
	if c.phase != finished {
		c.life.cause = err
		c.finish()
	}
}

// finish stops all use of the transport. Bytes that have arrived stay readable.
func (c *Conn) finish() {
	if c.phase == finished {
		return
	}
	if c.phase == draining && c.life.cause == nil {
		c.life.cause = fabric.ErrDisconnected
	}
	c.phase = finished
	c.engine.live.Delete(c)
	c.tx.holding = false
	c.member.Watch(false)
	c.member.Leave()
	c.rx.size.shrink()
	c.timer.stop()
	if c.memory != nil {
		c.memory.Stop(c.life.cause)
		c.memory.PeerIsIdle()
	}
	c.wakeAll()
	go c.release()
}

// release gives back the endpoint and all registered memory, which may block.
func (c *Conn) release() {
	c.mu.Lock()
	c.awaitNoUsers()
	// Before it is established, Dial returns the error or the listener logs it.
	abnormal := c.life.established && c.life.cause != nil && !c.endedInOrder()
	c.mu.Unlock()
	if abnormal {
		c.logFailure()
		if ep, ok := c.ep.(fabric.CauseReporter); ok {
			ep.ReportCause(c.life.cause)
		}
	}
	host := c.info.Remote.Addr()
	c.engine.releases.do(host, c.ep.Stop)

	c.mu.Lock()
	c.awaitNoUsers()
	c.freeBuffers()
	unpin := func() {}
	if c.memory != nil {
		unpin = c.memory.Release()
	}
	c.mu.Unlock()
	c.engine.releases.do(host, unpin)

	c.mu.Lock()
	onLoan := c.life.loans > 0
	c.life.closeAfterLoans = onLoan
	c.mu.Unlock()
	if !onLoan {
		c.closeEndpoint()
	}
}

// endedInOrder reports whether the end of the transport lost nothing that either
// application could miss.
func (c *Conn) endedInOrder() bool {
	cl := &c.closer
	return cl.peerClosedInOrder() || cl.arrived || cl.state == resetSent ||
		cl.state == closeSent && c.prober.confirmed == c.tx.written
}

func (c *Conn) closeEndpoint() {
	c.engine.releases.do(c.info.Remote.Addr(), c.ep.Close)
	metrics.open.Add(-1)
}

func (c *Conn) awaitNoUsers() {
	for c.life.users > 0 {
		c.awaitChange(context.Background())
	}
}

func (c *Conn) freeBuffers() {
	if c.reads.disabled {
		c.rx.dropAll()
	}
	c.rx.release()
	c.tx.release()
	blocks, _ := c.ep.Pools()
	blocks.Put(c.block)
	c.block, c.batch = nil, fabric.Batch{}
	c.writes.ready.Wake() // WriteRegion may be waiting for the device to stop
}

// logFailure counts and logs an abnormal end. The fields it reads no longer change.
func (c *Conn) logFailure() {
	switch cause := c.life.cause; {
	case errors.Is(cause, syscall.ECONNRESET):
		metrics.resets.Add(1)
	case errors.Is(cause, syscall.EPROTO):
		metrics.violations.Add(1)
	default:
		metrics.failures.Add(1)
	}
	c.cfg.Logger.Warn("connection ended abnormally",
		zap.Stringer("local", c.info.Local), zap.Stringer("remote", c.info.Remote), zap.Error(c.life.cause))
}
