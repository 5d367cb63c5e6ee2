package policy

import (
	"errors"
	"net/netip"
	"os"

	"github.com/rdmanet/rdmanet/internal/engine"
	"github.com/rdmanet/rdmanet/internal/engine/proof"
)

// This file accepts a Listener's TCP connections, and sorts out those that are proofs.

// maxAhead is how many TCP connections may wait for Accept here, and not in the kernel.
const maxAhead = 128

// An Accepted is the result of a TCP listener's Accept.
type Accepted struct {
	Conn          Socket
	Local, Remote netip.AddrPort
	Err           error
}

// feed accepts from TCP until l is closed or shared.
func (l *Listener) feed() {
	l.kernelTurn <- struct{}{}
	defer func() { <-l.kernelTurn }()
	for l.awaitDemand() {
		a := l.tcp.Accept()
		if !errors.Is(a.Err, os.ErrDeadlineExceeded) && !l.checkIfClaimed(a) {
			l.queue(a)
		}
	}
}

// awaitDemand waits until another connection should be accepted, and reports whether feed
// should go on. The feeder stays one connection ahead of the program, so that the kernel's
// backlog holds the others. It goes further only to reach a proof.
func (l *Listener) awaitDemand() bool {
	for l.ctx.Err() == nil {
		var claimsPending <-chan struct{}
		l.mu.Lock()
		ahead, shared := l.waiting.Len(), l.shared
		if l.port != nil && ahead > 0 && ahead < maxAhead && l.waiting.At(ahead-1).Err == nil {
			claimsPending = l.port.ClaimsPending()
		}
		l.mu.Unlock()
		if ahead == 0 || shared {
			return !shared
		}
		select {
		case <-claimsPending:
			return true
		case <-l.demand:
		case <-l.ctx.Done():
		}
	}
	return false
}

// wakeFeeder makes awaitDemand look again.
func (l *Listener) wakeFeeder() {
	select {
	case l.demand <- struct{}{}:
	default:
	}
}

// checkIfClaimed reports whether a dialer has announced a as its proof. If so, check takes it.
func (l *Listener) checkIfClaimed(a Accepted) bool {
	l.mu.Lock()
	port := l.port
	l.mu.Unlock()
	if port == nil || a.Err != nil {
		return false
	}
	claim := port.ClaimTo(a.Local, a.Remote)
	if claim != nil {
		release := proof.Hold(a.Conn.(proof.Socket))
		l.workers.Go(func() { l.check(claim, a, release) })
	}
	return claim != nil
}

// check ends a connection that is a proof, and gives the program any other.
func (l *Listener) check(claim engine.Claim, a Accepted, release func()) {
	wasProof := claim.Check(l.ctx, a.Conn.(proof.Socket))
	if wasProof {
		_ = a.Conn.Close() // only a second call fails
		return
	}
	if l.ctx.Err() == nil { // or else the program may exit before Close has reset it
		release()
	}
	l.queue(a)
}

func (l *Listener) queue(a Accepted) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.waiting.Push(a)
	l.updateAttention()
}
