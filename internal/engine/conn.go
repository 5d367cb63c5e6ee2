package engine

import (
	"container/list"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"syscall"
	"time"

	"go.uber.org/zap"

	"github.com/rdmanet/rdmanet/internal/deadline"
	"github.com/rdmanet/rdmanet/internal/engine/onesided"
	"github.com/rdmanet/rdmanet/internal/engine/poller"
	"github.com/rdmanet/rdmanet/internal/engine/trunk"
	"github.com/rdmanet/rdmanet/internal/transport/fabric"
)

// A Conn is one end of a connection: a stream, with calls that wait. It is safe for
// concurrent use. The runner's lock guards all but the fields that never change.
//
// A server with thousands of connections is limited by cache misses. So the fields that
// every Read and Write use lie together, from the end of writes to the start of stream.
type Conn struct {
	writes callers // a call of Dial, Close or Shutdown waits among these too
	runner *runner // never changes
	parks  uint64
	reads  callers
	stream trunk.Stream

	// These never change once the Conn has been handed out.
	logger *zap.Logger
	port   uint16 // of the dialer's address

	resetReported bool // a call has returned ECONNRESET
	awaitsAccept  bool // the dial has had its own proof, and lasts until the listener's program has the stream
	closer        closer
	keepAlive     net.KeepAliveConfig
	userTimeout   *userTimeout // or nil
	stalls        uint64
	releasePort   func() // undoes reservePort, or is nil

	// These are for the listener.
	queued *list.Element // in the runner's dialQueue, or nil
	ticket ticket
}

func newConn(logger *zap.Logger) *Conn { return &Conn{logger: logger, closer: closer{linger: -1}} }

// adopt prepares c to be a stream of r's trunk, and returns it.
func (r *runner) adopt(c *Conn) *Conn {
	c.runner, c.stream.Owner, c.keepAlive = r, (*owner)(c), r.keepAlives.usual
	return c
}

// countStream is called when the trunk has got a stream.
func (r *runner) countStream() {
	metrics.open.Add(1)
	r.setIdle(false)
	_ = r.updateKeepAlive() // the socket has taken the usual setting before
}

// owner is a Conn as its stream sees it.
type owner Conn

func connOf(s *trunk.Stream) *Conn { return (*Conn)(s.Owner.(*owner)) }

func (o *owner) Notify(event trunk.Event) {
	c := (*Conn)(o)
	switch event {
	case trunk.Readable:
		c.reads.ready.Wake()
	case trunk.Writable, trunk.Answered:
		c.writes.ready.Wake()
	case trunk.Requested:
		c.requested()
	case trunk.Established:
		c.established()
	case trunk.PeerEnded:
		c.stopMemory(syscall.EPIPE)
		if m := c.runner.memory; m != nil {
			m.PeerIsIdle()
		}
		c.reads.ready.Wake()
	case trunk.Ended:
		c.ended()
	}
}

// ended is called when the stream has left its trunk.
func (c *Conn) ended() {
	r := c.runner
	metrics.open.Add(-1)
	r.keepAlives.count(c.keepAlive, -1)
	_ = r.updateKeepAlive() // the socket has taken each of the other settings before
	r.setIdle(r.trunk.Len() == 0 && !r.life.ended)
	c.stopMemory(c.failure())
	c.reads.ready.Wake()
	r.endProof(c.StreamID())
	switch {
	case r.listener != nil && !c.stream.IsEstablished():
		c.brokenOff()
	case c.stream.IsEstablished() && !c.awaitsAccept && !c.endedInOrder():
		c.logFailure()
	}
}

func (c *Conn) stopMemory(err error) {
	if m := c.runner.memory; m != nil {
		m.Stop(err)
	}
}

func (c *Conn) hasEnded() bool {
	outcome, _ := c.stream.Outcome()
	return outcome != trunk.Live
}

// failure returns the error of a call that needs the peer, once the stream has ended.
func (c *Conn) failure() error {
	switch outcome, cause := c.stream.Outcome(); {
	case c.peerClosedInOrder():
		return syscall.EPIPE
	case outcome == trunk.Failed:
		return cause
	}
	return syscall.ECONNRESET
}

func (c *Conn) peerClosedInOrder() bool {
	return c.stream.PeerEnding() == trunk.Shutdown || c.stream.PeerEnding() == trunk.Close
}

// endedInOrder reports whether the end of the stream lost nothing that either
// application could miss.
func (c *Conn) endedInOrder() bool {
	outcome, _ := c.stream.Outcome()
	ending := c.stream.Ending()
	return outcome == trunk.Delivered || c.peerClosedInOrder() || ending == trunk.Reset || ending == trunk.Close && c.stream.BytesArrived()
}

// logFailure counts and logs an abnormal end.
func (c *Conn) logFailure() {
	cause := c.failure()
	switch {
	case errors.Is(cause, syscall.ECONNRESET):
		metrics.resets.Add(1)
	case errors.Is(cause, syscall.EPROTO):
		metrics.violations.Add(1)
	default:
		metrics.failures.Add(1)
	}
	local, remote := c.addrs()
	c.runner.engine.warnings.add(c.logger, "connection ended abnormally", func() []zap.Field {
		return []zap.Field{
			zap.Stringer("local", local), zap.Stringer("remote", remote),
			zap.Uint64("trunk", c.TrunkID()), zap.Uint32("stream", c.StreamID()), zap.Error(cause),
		}
	})
}

// addrs returns the link's addresses, with the stream's source port.
func (c *Conn) addrs() (local, remote netip.AddrPort) {
	local, remote = c.runner.info.Local, c.runner.info.Remote
	if c.runner.listener == nil {
		return netip.AddrPortFrom(local.Addr(), c.port), remote
	}
	return local, netip.AddrPortFrom(remote.Addr(), c.port)
}

// Info describes the connection.
func (c *Conn) Info() fabric.Info {
	c.runner.mu.Lock()
	defer c.runner.mu.Unlock()
	info := c.runner.info
	info.Local, info.Remote = c.addrs()
	return info
}

// TrunkID returns a number that only the connections of the same trunk have in this process.
func (c *Conn) TrunkID() uint64 { return c.runner.id }

// StreamID returns the connection's number on its trunk, which is the same at both ends.
func (c *Conn) StreamID() uint32 { return c.stream.ID() }

var errNoRemoteMemory = fmt.Errorf("%w: both ends must set Config.RemoteMemory", errors.ErrUnsupported)

// Memory returns the connection's remote memory, if the two ends agreed on it.
func (c *Conn) Memory() (*onesided.Memory, error) {
	if c.runner.memory == nil {
		return nil, errNoRemoteMemory
	}
	return c.runner.memory, nil
}

// inUse reports whether the application has not yet called Close or Shutdown.
func (c *Conn) inUse() bool { return c.stream.Ending() < trunk.Shutdown }

// closedErr is the error of a read, a write or a deadline once c is out of use.
func (c *Conn) closedErr() error {
	if c.closer.failure != nil && !c.closer.closed {
		return c.closer.failure
	}
	return net.ErrClosed
}

// whileInUse runs f under the lock, unless the application has closed c.
func (c *Conn) whileInUse(f func()) error {
	c.runner.mu.Lock()
	defer c.runner.unlock()
	if !c.inUse() {
		return net.ErrClosed
	}
	f()
	return nil
}

// CheckOpen returns net.ErrClosed if the application has closed c.
func (c *Conn) CheckOpen() error { return c.whileInUse(func() {}) }

// wait flushes, and waits until who is woken or ctx is done. spins is as for the poller.
func (c *Conn) wait(ctx context.Context, who *callers, spins *poller.Backoff) {
	slept := c.runner.callers.Wait(ctx, &who.ready, spins)
	if slept {
		c.parks++
	}
}

// SetReadDeadline is net.Conn's.
func (c *Conn) SetReadDeadline(t time.Time) error { return c.setDeadline(&c.reads, t) }

// SetWriteDeadline is net.Conn's.
func (c *Conn) SetWriteDeadline(t time.Time) error { return c.setDeadline(&c.writes, t) }

// setDeadline does not flush, since it makes nothing due and servers call it around every write.
func (c *Conn) setDeadline(who *callers, t time.Time) error {
	c.runner.mu.Lock()
	defer c.runner.mu.Unlock()
	if !c.inUse() {
		return c.closedErr()
	}
	if who.deadline == nil {
		who.deadline = deadline.New(&c.runner.mu, who.ready.Wake)
	}
	who.deadline.Set(t)
	return nil
}
