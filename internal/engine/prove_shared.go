package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"syscall"
	"time"

	"github.com/rdmanet/rdmanet/internal/engine/proof"
	"github.com/rdmanet/rdmanet/internal/engine/wire"
)

// This file dials a port that several processes share. listen_shared.go is the listener's side.
//
// There the kernel chooses the process, so each dial makes a proof of its own, and its stream runs
// on a trunk to the process that has accepted that TCP connection. The dial returns only when that
// program's Accept has the stream. Until then it can start again, so a listener that closes loses no client.

const (
	// takeoverTime is how long a refusal by a shared port is not believed. It takes another
	// process a moment to listen on RDMA when the one that did so has left.
	takeoverTime  = 250 * time.Millisecond
	takeoverPause = 2 * time.Millisecond
)

// needsOwnProof reports whether c has been answered by a listener whose port is shared.
func (c *Conn) needsOwnProof() bool {
	r := c.runner
	if r.prover == nil {
		return false
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.prover.shared
}

// dialThroughTakeover is dialStream, but repeats a dial that a port has refused which was shared of late.
func (e *Engine) dialThroughTakeover(ctx context.Context, local, remote netip.AddrPort, cfg Config) (*Conn, error) {
	for refusedAt := (time.Time{}); ; {
		c, err := e.dialStream(ctx, local, remote, cfg)
		if !errors.Is(err, syscall.ECONNREFUSED) || !e.sharedPorts.notedWithin(remote, recentMemory) || !sleep(ctx, takeoverPause) {
			return c, err
		}
		if refusedAt = cmp.Or(refusedAt, time.Now()); time.Since(refusedAt) > takeoverTime {
			e.sharedPorts.forget(remote)
			return nil, err
		}
	}
}

// A sharedDial is one try of a dial to a shared port.
type sharedDial struct {
	engine        *Engine
	local, remote netip.AddrPort
	cfg           Config

	attempts []*proofAttempt // the first is on a trunk to remote, and a second on one to another process
	final    bool            // another try would fail in the same way, or is not wanted
}

// run proves the dial that has got the stream first. It returns that stream or another, or
// else whether to try again.
func (d *sharedDial) run(dialCtx context.Context, first *Conn) (_ *Conn, again bool, err error) {
	d.cfg.Spare.NoteAnswer()
	ctx, _, end := beginProof(dialCtx, d.cfg.Spare)
	defer end()
	defer d.engine.sharedPorts.add(d.remote)
	d.addAttempt(first, proof.NewSecret())
	err = d.prove(ctx)
	for _, a := range d.attempts {
		if a.forget(); a != d.latest() || err != nil {
			a.dial.reset()
		}
	}
	switch {
	case err == nil:
		return d.latest().dial, false, nil
	case dialCtx.Err() != nil:
		return nil, false, dialCtx.Err()
	}
	return nil, !d.final && !errors.Is(context.Cause(ctx), errDialUsesTCP), fmt.Errorf("%w: %w", ErrNoProof, err)
}

func (d *sharedDial) addAttempt(c *Conn, secret proof.Secret) {
	d.attempts = append(d.attempts, &proofAttempt{runner: c.runner, dial: c, secret: secret, mayMove: len(d.attempts) == 0})
}

func (d *sharedDial) latest() *proofAttempt { return d.attempts[len(d.attempts)-1] }

// prove returns once a program has the stream of the latest attempt.
func (d *sharedDial) prove(ctx context.Context) error {
	conn, err := d.latest().connect(ctx, d.local.Port())
	if err != nil {
		d.final = !errors.Is(err, errListenerClosed) && !errors.Is(err, syscall.ECONNRESET)
		return err
	}
	err = d.findHolder(ctx, conn)
	switch {
	case err == nil:
	case d.cfg.Spare != nil && (errors.Is(err, errNotHeld) || errors.Is(context.Cause(ctx), errDialUsesTCP)):
		d.cfg.Spare.Leave(conn.TCPConn)
		d.final = true
		return err
	default:
		conn.Close()
		return err
	}
	err = d.latest().showSecret(ctx, conn)
	if err != nil {
		return err
	}
	return d.latest().awaitAccept(ctx, conn.port)
}

// findHolder returns once the listener of the latest attempt holds conn.
func (d *sharedDial) findHolder(ctx context.Context, conn proofConn) error {
	ctx, cancel := context.WithDeadlineCause(ctx, conn.secretBy, errNotHeld)
	defer cancel()
	ctx, stopWatching := watchProof(ctx, conn)
	defer stopWatching()
	first := d.latest()
	err := first.awaitHolding(ctx)
	if err != nil || first.elsewhere == 0 {
		return err
	}
	cfg := d.cfg
	cfg.Spare, cfg.tcpPort = nil, d.remote.Port()
	c, err := d.engine.dialStream(ctx, netip.AddrPortFrom(d.local.Addr(), 0), netip.AddrPortFrom(d.remote.Addr(), first.elsewhere), cfg)
	if err != nil {
		return err
	}
	if !c.needsOwnProof() { // the port has passed to another listener
		c.reset()
		return errListenerClosed
	}
	d.addAttempt(c, first.secret)
	err = d.latest().announce(ctx, conn.port)
	if err != nil {
		return err
	}
	return d.latest().awaitHolding(ctx)
}

// watchProof returns a context that also ends if anything arrives on conn, which nothing does while
// a listener holds it. A reset means that a listener has closed, and bytes that a program has conn.
func watchProof(parent context.Context, conn proofConn) (ctx context.Context, stop func()) {
	ctx, cancel := context.WithCancelCause(parent)
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		if _, err := proof.Peek(ctx, conn); errors.Is(err, syscall.ECONNRESET) {
			cancel(errListenerClosed)
		}
		cancel(errNotHeld)
	}()
	return ctx, func() {
		cancel(nil)
		<-ended
	}
}

// awaitAccept confirms a stream that has been proved from port, and waits until the program has it.
func (a *proofAttempt) awaitAccept(ctx context.Context, port uint16) error {
	c, r := a.dial, a.runner
	r.mu.Lock()
	c.port = port
	r.mu.Unlock()
	err := c.reservePort(true)
	if err != nil {
		return err
	}
	r.mu.Lock()
	c.awaitsAccept = true
	c.stream.Confirm()
	r.unlock()
	err = a.await(ctx, wire.Taken)

	r.mu.Lock()
	defer r.mu.Unlock()
	if c.peerClosedInOrder() { // the program's Close can overtake Taken
		return nil
	}
	return err
}
