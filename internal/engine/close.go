package engine

import (
	"context"
	"errors"
	"fmt"
	"net"
	"syscall"
	"time"

	"github.com/rdmanet/rdmanet/internal/engine/trunk"
	"github.com/rdmanet/rdmanet/internal/transport/fabric"
)

const (
	// defaultCloseTimeout is how long Close waits without progress.
	defaultCloseTimeout = time.Second

	// silentCloseTimeout replaces it for a host that has just outlasted a Close. It
	// lets a host that is back, or another process on it, prove otherwise.
	silentCloseTimeout = 5 * time.Millisecond

	// firstAckCheck is longer than a running peer takes to answer a probe nearby.
	firstAckCheck = 2 * time.Millisecond
)

// ErrUnconfirmed is matched by the error of a Close that does not know whether
// the peer has all that was written.
var ErrUnconfirmed = errors.New("delivery is unconfirmed")

// closer is what a Conn needs for closing.
type closer struct {
	linger       time.Duration // as SetLinger was given it
	closed       bool          // Close has been called, or Shutdown has returned
	began        time.Duration // when Close did
	hostSilent   bool          // an earlier Close has given up on the peer's host
	timedOut     bool
	failure      error // that Fail was given
	droppedWrite int   // bytes of the one Write that succeeds after the peer's Close
}

// SetLinger sets how long Close waits without progress. Zero makes Close a
// reset, and a negative time restores the default.
func (c *Conn) SetLinger(d time.Duration) error {
	c.runner.mu.Lock()
	defer c.runner.mu.Unlock()
	if c.closer.closed {
		return net.ErrClosed
	}
	c.closer.linger = min(d, longest)
	return nil
}

// end stops the application's use of c, and has the peer told.
func (c *Conn) end(how trunk.Ending) {
	r := c.runner
	if c.inUse() && r.ports != nil && c.port != 0 {
		r.engine.ports.put(r.ports, c.port)
	}
	if c.inUse() && c.releasePort != nil {
		c.releasePort()
	}
	c.reads.stopTimers()
	c.writes.stopTimers()
	c.userTimeout.stop()
	c.stopMemory(net.ErrClosed)
	c.stream.End(how)
	if !c.hasEnded() {
		r.life.lastClose = r.now()
	}
}

// reset aborts a connection that no application has.
func (c *Conn) reset() { _ = c.whileInUse(func() { c.end(trunk.Reset) }) }

// Abandon closes c without waiting, unless it is closed already.
func (c *Conn) Abandon() { _ = c.whileInUse(func() { c.end(trunk.Close) }) }

// Close ends the connection, and a Shutdown that is under way. It waits until
// the peer's memory holds all that was written, as long as that makes progress. It
// returns nil only if that is so, or if the peer has said that it reads no more.
func (c *Conn) Close() error {
	r, s := c.runner, &c.stream
	r.mu.Lock()
	defer r.unlock()
	defer r.callers.Attend() // this caller may have been doing the polling, and will not be back
	if c.closer.closed {
		return net.ErrClosed
	}
	c.closer.closed = true
	c.writes.ready.Wake() // Shutdown may be waiting
	if c.closer.linger == 0 {
		c.end(trunk.Reset)
		return nil
	}
	c.end(trunk.Close)
	if !c.hasEnded() {
		c.awaitDelivery()
	}
	var err error
	switch outcome, cause := s.Outcome(); {
	case outcome == trunk.Live:
		err = fmt.Errorf("%w: the peer does not answer; still trying in the background", ErrUnconfirmed)
	case outcome == trunk.Failed && !c.peerClosedInOrder() && !s.BytesArrived():
		err = fmt.Errorf("%w: %w", ErrUnconfirmed, cause)
	default:
		return nil
	}
	metrics.unconfirmed.Add(1)
	return err
}

// awaitDelivery waits until the stream has ended, or checkCloses gives up.
func (c *Conn) awaitDelivery() {
	r, cl := c.runner, &c.closer
	host, silentHosts := r.info.Remote.Addr(), &r.engine.silentHosts
	cl.began = r.life.lastClose
	cl.hostSilent = cl.linger < 0 && silentHosts.notedWithin(host, cl.began-r.lastHeard())
	r.closers[c] = struct{}{}
	r.wakeBy(c.nextCloseCheck(cl.began))
	for !c.hasEnded() && !cl.timedOut {
		c.wait(context.Background(), &c.writes, &r.writeSpins)
	}
	delete(r.closers, c)
	switch outcome, _ := c.stream.Outcome(); outcome {
	case trunk.Delivered:
		silentHosts.forget(host)
	case trunk.Live:
		if !cl.hostSilent {
			silentHosts.add(host)
		}
		r.schedule() // for maxLinger
	}
}

// closeTimeoutAt is when the Close that waits gives up, unless there is progress before.
func (c *Conn) closeTimeoutAt() time.Duration {
	cl, progressAt := &c.closer, c.runner.trunk.ProgressAt()
	timeout := defaultCloseTimeout
	if cl.linger > 0 {
		timeout = cl.linger
	} else if cl.hostSilent && progressAt < cl.began {
		timeout = silentCloseTimeout
	}
	return max(max(cl.began, progressAt)+timeout, c.runner.timer.graceUntil)
}

// nextCloseCheck is when checkCloses is due. On TCP that is often, since the peer's kernel
// can confirm what a stopped process does not.
func (c *Conn) nextCloseCheck(now time.Duration) time.Duration {
	if _, ok := c.runner.ep.raw.(fabric.Acknowledger); ok {
		return min(c.closeTimeoutAt(), now+max(firstAckCheck, (now-c.closer.began)/8))
	}
	return c.closeTimeoutAt()
}

// checkCloses is the timer's work for the calls of Close that wait.
func (r *runner) checkCloses(now time.Duration) {
	r.trunk.ConfirmByTransport(now)
	r.flush()
	for c := range r.closers {
		if now >= c.closeTimeoutAt() {
			c.closer.timedOut = true
			c.writes.ready.Wake()
		} else {
			r.wakeBy(c.nextCloseCheck(now))
		}
	}
}

// Shutdown closes c and waits until the peer has closed too. It returns nil
// only if the peer's application had read all that was written.
func (c *Conn) Shutdown(ctx context.Context) error {
	r, s := c.runner, &c.stream
	r.mu.Lock()
	defer r.unlock()
	if !c.inUse() {
		return net.ErrClosed
	}
	c.end(trunk.Shutdown)
	for !c.hasEnded() && !c.closer.closed && ctx.Err() == nil {
		c.wait(ctx, &c.writes, nil)
	}
	if c.closer.closed {
		return net.ErrClosed
	}
	c.closer.closed = true
	c.end(trunk.Close)
	switch {
	case c.peerClosedInOrder():
		if unread := s.Stats().BytesWritten - s.PeerRead() + uint64(c.closer.droppedWrite); unread > 0 {
			return fabric.Failure(syscall.EPIPE, fmt.Sprintf("the peer closed with %d bytes unread", unread))
		}
		return nil
	case c.hasEnded():
		return c.failure()
	}
	return ctx.Err()
}

// A PeerState says how far the peer has got in ending a connection. Read cannot say that
// once it has returned io.EOF, and Write says it only when there is something to send.
type PeerState uint8

// The states. PeerClosed and PeerFailed are final.
const (
	PeerOpen         PeerState = iota // it may have called CloseWrite, and can still read
	PeerShuttingDown                  // it reads no more, and waits in Shutdown for this end to close
	PeerClosed                        // it has closed in order, and waits for nothing
	PeerFailed                        // it has reset the connection or died, or the link has failed
)

// Gone reports whether nobody is left at the other end.
func (s PeerState) Gone() bool { return s == PeerClosed || s == PeerFailed }

// PeerState returns the state of the peer, and with PeerFailed the reason. It changes
// nothing, so the next call still gets that error.
func (c *Conn) PeerState() (PeerState, error) {
	c.runner.mu.Lock()
	defer c.runner.mu.Unlock()
	switch outcome, _ := c.stream.Outcome(); {
	case c.peerClosedInOrder() && outcome == trunk.Live:
		return PeerShuttingDown, nil
	case c.peerClosedInOrder():
		return PeerClosed, nil
	case outcome == trunk.Delivered:
		return PeerFailed, net.ErrClosed
	case outcome != trunk.Live:
		return PeerFailed, c.failure()
	}
	return PeerOpen, nil
}
