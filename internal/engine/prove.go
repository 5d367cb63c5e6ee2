package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"syscall"
	"time"

	"github.com/rdmanet/rdmanet/internal/engine/poller"
	"github.com/rdmanet/rdmanet/internal/engine/proof"
	"github.com/rdmanet/rdmanet/internal/engine/wire"
	"github.com/rdmanet/rdmanet/internal/transport/fabric"
)

// This file is the dialer's side of a proof, which package proof explains. guard.go is the listener's.

// A proof's age counts from its announcement.
const (
	// proofLifetime is how long a listener admits new streams on the strength of one proof.
	proofLifetime = 10 * time.Second

	// A dial renews an older proof in the background, and waits for that if the proof might
	// expire before its Open arrives.
	renewProofAfter = proofLifetime / 2
	trustProofFor   = proofLifetime - time.Second

	// proofTimeout is how long a dialer tries.
	proofTimeout = trustProofFor - time.Second

	// holdTimeout is how long a listener keeps an announced connection from its program. The
	// dialer must not write the secret so late that the program could get it.
	holdTimeout   = 5 * time.Second
	secretTimeout = holdTimeout - time.Second
)

// ErrNoProof is matched by the error of a dial whose proof has failed.
var ErrNoProof = errors.New("the listener is on auto, so its TCP port must admit this client too")

var (
	errProofTimeout = fabric.Failure(syscall.ETIMEDOUT, "TCP got no answer")
	errNotHeld      = fabric.Failure(syscall.ECONNREFUSED, "the listener did not get the TCP connection")
	errDialUsesTCP  = errors.New("the dial has gone on to TCP")
	errNotReturned  = fabric.Failure(syscall.ECONNREFUSED, "another program holds the TCP port")
)

// A prover is what a dialer knows of its trunk's proofs. The runner's lock guards it.
type prover struct {
	provedAt  time.Duration   // when the last one that succeeded was announced, or zero
	ephemeral proof.PortRange // of this host, at that time
	err       error           // why one has failed, after which there is no other
	changed   poller.Cond

	// These describe the one that is under way.
	stop        context.CancelCauseFunc // nil if there is none
	secret      proof.Secret
	announcedAt time.Duration
	step        wire.Type // the last frame of either end's
}

// startProof starts a proof in the background, from port or else from any.
func (r *runner) startProof(port uint16, spare *proof.Spare) {
	p := r.prover
	ctx, stop := context.WithCancelCause(context.Background())
	p.stop, p.secret = stop, proof.NewSecret()
	a := proofAttempt{r, netip.AddrPortFrom(r.info.Local.Addr(), port), r.info.Remote, p.secret, spare}
	ended := make(chan struct{})
	if !spare.Begin(func() { stop(errDialUsesTCP); <-ended }) {
		stop(errDialUsesTCP)
	}
	go func() {
		defer close(ended)
		defer stop(nil)
		err := a.run(ctx)
		ephemeral := proof.EphemeralPorts()
		r.mu.Lock()
		defer r.mu.Unlock()
		if err == nil {
			p.provedAt, p.ephemeral = p.announcedAt, ephemeral
		} else {
			p.err = fmt.Errorf("%w: %w", ErrNoProof, err)
		}
		p.stop = nil
		p.changed.Wake()
		if p.provedAt == 0 { // the disconnect tells the listener to let go of the connection
			r.fail(p.err)
		}
	}()
}

// awaitFirstProof proves a new trunk, whose first stream is c.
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
	case p.err == nil && c.hasEnded():
		return errListenerClosed
	}
	return p.err
}

// awaitFreshProof waits until the listener will admit another stream, the proof has
// failed, or ctx is done.
func (r *runner) awaitFreshProof(ctx context.Context, spare *proof.Spare) {
	for p := r.prover; p != nil && r.canOpen() && ctx.Err() == nil; {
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
	case p.step == 0 || f.Type != p.step+1:
		return fmt.Errorf("frame of type %d out of turn", f.Type)
	case f.Type == wire.Proved && proof.Secret(f.Body) != p.secret:
		return errors.New("the secret of a proof has come back wrong")
	}
	p.step = f.Type
	p.changed.Wake()
	return nil
}

// A proofAttempt is what the goroutine of one proof needs. Its methods are called without the lock.
type proofAttempt struct {
	runner        *runner
	local, remote netip.AddrPort
	secret        proof.Secret
	spare         *proof.Spare
}

func (a proofAttempt) run(ctx context.Context) error {
	ctx, cancel := context.WithTimeoutCause(ctx, proofTimeout, errProofTimeout)
	defer cancel()
	conn, err := proof.Connect(ctx, a.local, a.remote, func(port uint16) error {
		if ctx.Err() != nil {
			return ctx.Err()
		}
		a.announce(port)
		return cmp.Or(a.await(ctx, wire.Expecting), ctx.Err())
	})
	if err == nil {
		return a.showSecret(ctx, conn)
	}
	return cmp.Or(context.Cause(ctx), err)
}

func (a proofAttempt) announce(port uint16) {
	r := a.runner
	r.mu.Lock()
	defer r.unlock()
	r.prover.step, r.prover.announcedAt = wire.Announce, r.now()
	r.trunk.SendNote(wire.Announce, wire.Announcement{Port: port, Hash: a.secret.Hash()}.Marshal())
}

// showSecret writes the secret once the listener holds conn, and waits for its return.
func (a proofAttempt) showSecret(ctx context.Context, conn *net.TCPConn) error {
	deadline := time.Now().Add(secretTimeout)
	holdCtx, cancel := context.WithDeadlineCause(ctx, deadline, errNotHeld)
	defer cancel()
	err := cmp.Or(a.await(holdCtx, wire.Holding), context.Cause(holdCtx)) // once the trunk has ended, the listener lets go
	if err != nil {
		a.spare.Leave(conn)
		return err
	}
	_ = conn.SetWriteDeadline(deadline) // these fail only for a closed socket
	_, err = conn.Write(a.secret.Marshal())
	_ = conn.SetWriteDeadline(time.Time{})
	if err != nil {
		conn.Close()
		return errNotHeld
	}
	returnCtx, cancel := context.WithTimeoutCause(ctx, holdTimeout, errNotReturned)
	defer cancel()
	err = a.await(returnCtx, wire.Proved)
	a.keepOrClose(conn, err == nil)
	return err
}

// keepOrClose makes the connection of a trunk's first proof its line.
func (a proofAttempt) keepOrClose(conn *net.TCPConn, proved bool) {
	r := a.runner
	r.mu.Lock()
	defer r.unlock()
	if proved && r.wantsLine() {
		r.adoptProof(conn)
	} else {
		conn.Close()
	}
}

// await waits until the listener has sent the frame of that step.
func (a proofAttempt) await(ctx context.Context, step wire.Type) error {
	r := a.runner
	r.mu.Lock()
	defer r.mu.Unlock()
	for r.prover.step < step && ctx.Err() == nil {
		r.callers.Wait(ctx, &r.prover.changed, nil)
	}
	if r.prover.step < step {
		return context.Cause(ctx)
	}
	return nil
}

// reservePort keeps this host's TCP from using c's source port, if it might. A guarded
// listener's program could otherwise get two connections with the same pair of addresses.
func (c *Conn) reservePort(chosenByDialer bool) (err error) {
	r := c.runner
	if r.prover == nil {
		return nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if chosenByDialer && r.recovery != nil { // the trunk's line has that port
		return nil
	}
	if chosenByDialer || r.prover.ephemeral.Contains(c.port) {
		local, _ := c.addrs()
		c.releasePort, err = proof.Reserve(local)
	}
	return err
}
