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

const (
	// proofTimeout is how long a dialer tries.
	proofTimeout = trustProofFor - time.Second

	// holdTimeout is how long a listener keeps an announced connection from its program. The
	// dialer must not write the secret so late that the program could get it.
	holdTimeout   = 5 * time.Second
	secretTimeout = holdTimeout - time.Second
)

var (
	errProofTimeout = fabric.Failure(syscall.ETIMEDOUT, "TCP got no answer")
	errNotHeld      = fabric.Failure(syscall.ECONNREFUSED, "the listener did not get the TCP connection")
	errNotReturned  = fabric.Failure(syscall.ECONNREFUSED, "another program holds the TCP port")
)

// A proofAttempt is one proof on one trunk, at the dialer. One goroutine calls its methods,
// without the lock. Only receive is called with it.
type proofAttempt struct {
	runner *runner
	dial   *Conn // that the proof is for, or nil if it is for the whole trunk
	secret proof.Secret

	// mayMove says that Elsewhere may answer it. Nothing but awaitHolding may then wait, since that frame comes last.
	mayMove bool

	// The runner's lock guards these.
	announcedAt time.Duration
	step        wire.Type // the last frame of either end's
	elsewhere   uint16    // the port that Elsewhere has named
	first       bool      // no proof has succeeded on the trunk before this one
	changed     poller.Cond
}

// A proofConn is the TCP connection of a proof. Closing it resets it.
type proofConn struct {
	*net.TCPConn
	port     uint16    // of its source
	secretBy time.Time // after which the secret must not be written
}

func (a *proofAttempt) subject() uint32 {
	if a.dial == nil {
		return wholeTrunk
	}
	return a.dial.StreamID()
}

// connect announces a TCP connection from port, or else from any, and makes it.
func (a *proofAttempt) connect(ctx context.Context, port uint16) (conn proofConn, err error) {
	info := &a.runner.info
	conn.TCPConn, err = proof.Connect(ctx, netip.AddrPortFrom(info.Local.Addr(), port), info.Remote, func(port uint16) error {
		conn.port = port
		return a.announce(ctx, port)
	})
	if err != nil {
		return conn, cmp.Or(context.Cause(ctx), err)
	}
	conn.secretBy = time.Now().Add(secretTimeout)
	return conn, nil
}

// announce returns once the listener expects a connection from port. forget must follow.
func (a *proofAttempt) announce(ctx context.Context, port uint16) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	r := a.runner
	r.mu.Lock()
	r.prover.attempts[a.subject()] = a
	a.step, a.announcedAt = wire.Announce, r.now()
	r.trunk.SendNote(wire.Announce, wire.Announcement{Subject: a.subject(), Port: port, Hash: a.secret.Hash()}.Marshal())
	r.unlock()
	return cmp.Or(a.await(ctx, wire.Expecting), context.Cause(ctx))
}

// forget makes the trunk ignore the listener's further frames about a.
func (a *proofAttempt) forget() {
	a.runner.mu.Lock()
	defer a.runner.mu.Unlock()
	delete(a.runner.prover.attempts, a.subject())
}

// receive handles one of the listener's frames about a.
func (a *proofAttempt) receive(f *wire.Frame) error {
	switch {
	case f.Type == wire.Elsewhere && a.step == wire.Expecting && a.mayMove && f.ProofPort() != 0:
		a.elsewhere = f.ProofPort()
	case f.Type != a.step+1 || f.Type == wire.Elsewhere:
		return fmt.Errorf("frame of type %d out of turn", f.Type)
	case f.Type == wire.Proved && f.Secret() != a.secret:
		return errors.New("the secret of a proof has come back wrong")
	case f.Type == wire.Proved:
		p := a.runner.prover
		a.first, p.provedAt = p.provedAt == 0, max(p.provedAt, a.announcedAt)
	case f.Type == wire.Taken && a.dial != nil:
		a.dial.awaitsAccept = false
	}
	a.step = f.Type
	a.changed.Wake()
	return nil
}

// await waits until the listener has sent the frame of that step, or a later one.
func (a *proofAttempt) await(ctx context.Context, step wire.Type) error {
	r := a.runner
	r.mu.Lock()
	defer r.mu.Unlock()
	for a.step < step {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if a.dial != nil && a.dial.hasEnded() {
			return errListenerClosed
		}
		r.callers.Wait(ctx, &a.changed, nil)
	}
	return nil
}

// awaitHolding waits until the listener holds the connection, or has said who does. It also
// fails if ctx has ended since, because the listener may then have let go.
func (a *proofAttempt) awaitHolding(ctx context.Context) error {
	return cmp.Or(a.await(ctx, wire.Holding), context.Cause(ctx))
}

// showSecret writes the secret on a connection that the listener holds, and waits for its return.
// It closes conn, unless that becomes the trunk's line.
func (a *proofAttempt) showSecret(ctx context.Context, conn proofConn) error {
	_ = conn.SetWriteDeadline(conn.secretBy) // these fail only for a closed socket
	_, err := conn.Write(a.secret.Marshal())
	_ = conn.SetWriteDeadline(time.Time{})
	if err != nil {
		conn.Close()
		return errNotHeld
	}
	ctx, cancel := context.WithTimeoutCause(ctx, holdTimeout, errNotReturned)
	defer cancel()
	err = a.await(ctx, wire.Proved)

	r := a.runner
	r.mu.Lock()
	defer r.unlock()
	if a.step < wire.Proved {
		delete(r.prover.attempts, a.subject()) // so that it cannot succeed once conn is closed
	}
	if a.first && r.wantsLine() {
		r.prover.linePort = conn.port
		r.adoptProof(conn.TCPConn)
	} else {
		conn.Close()
	}
	return err
}
