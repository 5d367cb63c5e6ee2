package engine

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/rdmanet/rdmanet/internal/engine/poller"
	"github.com/rdmanet/rdmanet/internal/engine/proof"
	"github.com/rdmanet/rdmanet/internal/engine/wire"
)

// This file decides when a dialer proves its trunk, which package proof explains.
// prove_attempt.go takes the steps of one proof, and guard.go is the listener's side.

// A proof's age counts from its announcement.
const (
	// proofLifetime is how long a listener admits new streams on the strength of one proof.
	proofLifetime = 10 * time.Second

	// A dial renews an older proof in the background, and waits for that if the proof might
	// expire before its Open arrives.
	renewProofAfter = proofLifetime / 2
	trustProofFor   = proofLifetime - time.Second
)

// ErrNoProof is matched by the error of a dial whose proof has failed.
var ErrNoProof = errors.New("the listener is on auto, so its TCP port must admit this client too")

var (
	errDialUsesTCP  = errors.New("the dial has gone on to TCP")
	errPortIsShared = errors.New("the port is shared, so each dial needs a proof of its own")
)

// wholeTrunk is the subject of a proof that is not for one dial.
const wholeTrunk = 0

// A prover is what a dialer knows of its trunk's proofs. The runner's lock guards it.
type prover struct {
	provedAt  time.Duration   // when the last one that succeeded was announced, or zero
	ephemeral proof.PortRange // of this host, at that time
	linePort  uint16          // the source port of the trunk's line, or zero
	shared    bool            // the listener has said that its port is

	attempts map[uint32]*proofAttempt // that have been announced and are under way, by subject

	// These concern the proofs for the whole trunk.
	stop    context.CancelCauseFunc // of the one that is under way, or nil
	err     error                   // why one has failed, after which there is no other
	changed poller.Cond
}

// startProof starts a proof for the whole trunk in the background, from port or else from any.
func (r *runner) startProof(port uint16, spare *proof.Spare) {
	p := r.prover
	ctx, stop, end := beginProof(context.Background(), spare)
	p.stop = stop
	go func() {
		defer end()
		err := proveTrunk(ctx, r, port, spare)
		ephemeral := proof.EphemeralPorts()
		r.mu.Lock()
		defer r.mu.Unlock()
		p.stop, p.ephemeral = nil, ephemeral
		p.changed.Wake()
		if err == nil || p.shared {
			return
		}
		p.err = fmt.Errorf("%w: %w", ErrNoProof, err)
		if p.provedAt == 0 { // the disconnect tells the listener to let go of the connection
			r.fail(p.err)
		}
	}()
}

// beginProof returns the context of a proof, which also ends when the dial goes on to TCP.
// The dial then waits for the call of end.
func beginProof(parent context.Context, spare *proof.Spare) (ctx context.Context, stop context.CancelCauseFunc, end func()) {
	ctx, stop = context.WithCancelCause(parent)
	ctx, cancel := context.WithTimeoutCause(ctx, proofTimeout, errProofTimeout)
	ended := make(chan struct{})
	if !spare.Begin(func() { stop(errDialUsesTCP); <-ended }) {
		stop(errDialUsesTCP)
	}
	return ctx, stop, func() {
		cancel()
		stop(nil)
		close(ended)
	}
}

// proveTrunk is called without the lock.
func proveTrunk(ctx context.Context, r *runner, port uint16, spare *proof.Spare) error {
	a := &proofAttempt{runner: r, secret: proof.NewSecret()}
	defer a.forget()
	conn, err := a.connect(ctx, port)
	if err != nil {
		return err
	}
	holdCtx, cancel := context.WithDeadlineCause(ctx, conn.secretBy, errNotHeld)
	defer cancel()
	err = a.awaitHolding(holdCtx)
	if err != nil {
		spare.Leave(conn.TCPConn)
		return err
	}
	return a.showSecret(ctx, conn)
}

// awaitFirstProof proves a new trunk, whose first stream is c, or learns that its port is shared.
func (r *runner) awaitFirstProof(ctx context.Context, c *Conn, port uint16, spare *proof.Spare) error {
	p := r.prover
	spare.NoteAnswer()
	r.startProof(port, spare)
	for p.stop != nil && ctx.Err() == nil {
		r.callers.Wait(ctx, &p.changed, nil)
	}
	switch {
	case p.stop != nil:
		return ctx.Err()
	case p.err == nil && !p.shared && c.hasEnded():
		return errListenerClosed
	}
	return p.err
}

// awaitFreshProof waits until the listener will answer another Open, the proof has
// failed, or ctx is done.
func (r *runner) awaitFreshProof(ctx context.Context, spare *proof.Spare) {
	for p := r.prover; p != nil && !p.shared && r.canOpen() && ctx.Err() == nil; {
		age := r.now() - p.provedAt
		if age > renewProofAfter && p.stop == nil {
			r.startProof(0, nil)
		}
		if age < trustProofFor {
			return
		}
		spare.NoteAnswer()
		r.callers.Wait(ctx, &p.changed, nil)
	}
}

// receive handles one of the listener's frames.
func (p *prover) receive(f *wire.Frame) error {
	switch {
	case f.Type == wire.Announce || f.Type == wire.Shared && p.shared:
	case f.Type == wire.Shared:
		p.shared = true
		if a := p.attempts[wholeTrunk]; p.stop != nil && (a == nil || a.step == wire.Announce) {
			p.stop(errPortIsShared) // the listener will not answer it
		}
		return nil
	case p.attempts[f.Subject()] != nil:
		return p.attempts[f.Subject()].receive(f)
	case f.Type == wire.Proved && p.provedAt == 0:
		return errors.New("the listener has made a line of a proof that was given up")
	default: // the proof has been given up
		return nil
	}
	return fmt.Errorf("frame of type %d out of turn", f.Type)
}

// reservePort keeps this host's TCP from using c's source port, if it might. A guarded
// listener's program could otherwise get two connections with the same pair of addresses.
// fromTCP says that a proof has come from that port.
func (c *Conn) reservePort(fromTCP bool) (err error) {
	r := c.runner
	if r.prover == nil {
		return nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if c.port != r.prover.linePort && (fromTCP || r.prover.ephemeral.Contains(c.port)) {
		local, _ := c.addrs()
		c.releasePort, err = proof.Reserve(local)
	}
	return err
}
