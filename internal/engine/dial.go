package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"syscall"
	"time"

	"github.com/rdmanet/rdmanet/internal/engine/trunk"
	"github.com/rdmanet/rdmanet/internal/engine/wire"
	"github.com/rdmanet/rdmanet/internal/transport/fabric"
)

// backlogPause is how long a dial waits after a full backlog has refused it a trunk.
const backlogPause = 100 * time.Millisecond

// dialTries is how many streams a dial opens, for one whose source port TCP is not using, or
// for one that a process on a shared port accepts.
const dialTries = 32

var (
	errBacklogFull    = errors.New("the listener's backlog is full")
	errTrunkGone      = errors.New("the trunk has ended or is retired")
	errListenerClosed = fabric.Failure(syscall.ECONNREFUSED, "the listener gave no reason: it is closing or overloaded, or not rdmanet")
	errNoPort         = fabric.Failure(syscall.EADDRNOTAVAIL, "another connection to this listener has the source port, or all are in use")
)

// A Pending is a dialled connection that the listener's Accept does not show
// yet, unless its port is shared. Its owner calls Open or Drop.
type Pending struct{ conn *Conn }

// Open shows the connection to the listener, and returns it.
func (p Pending) Open() *Conn {
	c := p.conn
	c.runner.mu.Lock()
	defer c.runner.unlock()
	metrics.dialed.Add(1)
	if !c.stream.IsEstablished() { // as it is already on a shared port
		c.stream.Confirm()
	}
	return c
}

// IsProved reports whether the listener has shown that it holds the TCP port of its address.
func (p Pending) IsProved() bool { return p.conn.runner.prover != nil }

// Drop ends the connection in place of showing it.
func (p Pending) Drop() { p.conn.reset() }

// Dial connects to remote, over a trunk that the process has if it may. local is as for
// fabric.Transport.
func (e *Engine) Dial(ctx context.Context, local, remote netip.AddrPort, cfg Config) (p Pending, err error) {
	cfg = cfg.withDefaults()
	cfg.DisableSharing = cfg.DisableSharing || cfg.RemoteMemory || local.Port() != 0
	for try, again := 1, true; again && try <= dialTries; try++ {
		p.conn, again, err = e.dialOnce(ctx, local, remote, cfg)
	}
	return p, err
}

// dialOnce returns a stream that the listener will admit, or else whether to try again.
func (e *Engine) dialOnce(ctx context.Context, local, remote netip.AddrPort, cfg Config) (c *Conn, again bool, err error) {
	c, err = e.dialThroughTakeover(ctx, local, remote, cfg)
	if err != nil {
		return nil, false, err
	}
	if c.needsOwnProof() {
		return (&sharedDial{engine: e, local: local, remote: remote, cfg: cfg}).run(ctx, c)
	}
	err = c.reservePort(local.Port() != 0)
	if err != nil {
		c.reset()
		return nil, errors.Is(err, syscall.EADDRINUSE) && local.Port() == 0, err
	}
	return c, false, nil
}

// dialStream returns a stream that the listener has answered.
func (e *Engine) dialStream(ctx context.Context, local, remote netip.AddrPort, cfg Config) (*Conn, error) {
	if cfg.DisableSharing {
		return e.dialTrunk(ctx, local, remote, cfg)
	}
	return e.dialPooled(ctx, local, remote, cfg)
}

// canOpen reports whether the dialer may ask for another stream.
func (r *runner) canOpen() bool {
	// During an outage a dial waits, as it would on TCP.
	return (r.ep.phase == connected || r.trunk.IsSuspended()) && r.trunk.CanOpen() && (r.prover == nil || r.prover.err == nil)
}

// open asks for a stream on r, and waits for the answer. After errTrunkGone, another
// trunk may do better.
func (r *runner) open(ctx context.Context, cfg Config) (*Conn, error) {
	c := newConn(cfg.Logger)
	r.mu.Lock()
	defer r.unlock()
	r.awaitFreshProof(ctx, cfg.Spare)
	if !r.canOpen() || ctx.Err() != nil {
		return nil, cmp.Or(ctx.Err(), errTrunkGone)
	}
	s := &r.adopt(c).stream
	r.trunk.Open(s)
	r.countStream()
	for !s.IsAnswered() && !c.hasEnded() && ctx.Err() == nil {
		c.wait(ctx, &c.writes, &r.writeSpins)
	}
	switch outcome, _ := s.Outcome(); {
	case outcome == trunk.PeerReset:
		return nil, errListenerClosed
	case outcome != trunk.Live:
		return nil, errTrunkGone
	case !s.IsAnswered():
		c.end(trunk.Reset)
		return nil, ctx.Err()
	case s.Port() == 0:
		c.end(trunk.Reset)
		return nil, errNoPort
	}
	c.port = s.Port()
	return c, nil
}

// dialTrunk makes a trunk, and returns its first stream.
func (e *Engine) dialTrunk(ctx context.Context, local, remote netip.AddrPort, cfg Config) (*Conn, error) {
	for wasStale := false; ; {
		c, err := e.connect(ctx, local, remote, cfg)
		switch {
		case errors.Is(err, errBacklogFull):
			select {
			case <-time.After(backlogPause):
			case <-ctx.Done():
				return nil, ctx.Err()
			}
		case errors.Is(err, syscall.ESTALE) && !wasStale:
			// The peer remembered an old link with our queue pair's number, and has now dropped it.
			wasStale = true
		default:
			return c, err
		}
	}
}

func (e *Engine) connect(ctx context.Context, local, remote netip.AddrPort, cfg Config) (*Conn, error) {
	ep, err := e.transport.Dial(ctx, local, remote, cfg.options())
	if err != nil {
		return nil, err
	}
	spare := cfg.Spare
	cfg.Spare = nil // which the trunk would keep from the collector
	r, err := e.newRunner(ep, cfg, nil)
	if err != nil {
		discard(ep, ringBlock{})
		return nil, err
	}
	r.mu.Lock()
	defer r.unlock()
	r.route = e.routeOf(local, remote, cfg)
	port, err := r.connect(ctx, local.Port(), remote.Addr())
	if err == nil && local.Port() != 0 && port != local.Port() {
		err = errNoPort
	}
	if err != nil {
		r.fail(err)
		return nil, err
	}
	c := r.adopt(newConn(cfg.Logger))
	c.port = port
	r.trunk.AddFirst(&c.stream, port)
	r.countStream()
	r.ep.start()
	r.schedule()
	r.adoptMeeting()
	if r.prover != nil {
		err = r.awaitFirstProof(ctx, c, local.Port(), spare)
	}
	if err != nil {
		c.end(trunk.Reset)
		return nil, err
	}
	return c, nil
}

// connect makes the dialer's handshake, and returns the source port of the first stream.
func (r *runner) connect(ctx context.Context, from uint16, dialled netip.Addr) (port uint16, err error) {
	hello := r.hello()
	hello.Port = from
	// Over TCP the listener sees the true addresses, which a port forward changes.
	if dialled.IsLoopback() && !r.info.Soft {
		hello.Loopback = dialled.WithZone("")
	}
	reply, err := r.ep.handshake(ctx, hello.Marshal())
	r.info = r.ep.info
	if err != nil {
		return 0, dialError(err)
	}
	peer, err := wire.ParseHello(reply)
	if err == nil && peer.Version != wire.Version {
		err = wire.VersionError(peer.Version)
	}
	switch {
	case err != nil:
		return 0, protocolError("the listener", err)
	case r.ep.phase != handshaking:
		return 0, dialError(cmp.Or(r.ep.cause, fabric.ErrDisconnected))
	}
	if peer.Guarded {
		r.prover = &prover{attempts: map[uint32]*proofAttempt{}}
	}
	err = r.agree(hello, peer)
	if port = peer.Port; port == 0 || peer.Addresses != hello.Addresses {
		port = r.info.Local.Port() // the listener's choice is among the ports that it sees
	}
	if peer.Addresses != hello.Addresses {
		peer.Ticket.Port = 0 // which NAT would not pass on
	}
	if recovers(hello, peer) {
		r.enableRecovery(peer.Ticket)
	}
	r.reportLoopback(hello.Loopback)
	r.info.Remote = netip.AddrPortFrom(r.info.Remote.Addr(), cmp.Or(r.cfg.tcpPort, r.info.Remote.Port()))
	return port, err
}

// dialError turns the failure of a handshake into what TCP would report.
func dialError(err error) error {
	var rejected *fabric.RejectedError
	if !errors.As(err, &rejected) {
		if err == fabric.ErrDisconnected || errors.Is(err, syscall.ECONNABORTED) { //nolint:errorlint // a transport that says more is quoted
			return errListenerClosed
		}
		return err
	}
	why, err := wire.ParseRefusal(rejected.Data)
	switch {
	case errors.Is(err, wire.ErrForeign):
		return errListenerClosed
	case err != nil:
		return protocolError("the listener", err)
	case why == wire.RefusedBacklog:
		return errBacklogFull
	}
	return fabric.Failure(syscall.ECONNREFUSED, why.String())
}

// protocolError explains why the hello of a peer, which is named as who, cannot be used.
func protocolError(who string, err error) error {
	if errors.As(err, new(wire.VersionError)) {
		err = fmt.Errorf("%s %w; use the same release at both ends", who, err)
	}
	return fabric.Failure(syscall.EPROTO, err.Error())
}
