package engine

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"sync"
	"syscall"
	"time"

	"github.com/rdmanet/rdmanet/internal/engine/proof"
	"github.com/rdmanet/rdmanet/internal/engine/wire"
)

// This file is the listener's side of a proof, which package proof explains. prove.go is the dialer's.

// holdAfterEnd is how long a connection is still held once the trunk that announced it has
// ended, since the secret or a reset may be on its way. It allows for one lost packet.
const holdAfterEnd = 500 * time.Millisecond

var errUnproved = errors.New("the dialer has not shown that the TCP port admits it")

// A guard is what a guarded listener knows of one trunk's proofs. The runner's lock guards it.
type guard struct {
	port     uint16        // that the dialer wants as its source port, and so must connect from, or zero
	provedAt time.Duration // when the last proof that succeeded was announced, or zero
	claim    *Claim        // the one that is under way or has failed, or nil
}

// wasProved reports whether the trunk may have its first stream.
func (r *runner) wasProved() bool { return r.guard == nil || r.guard.provedAt != 0 }

// admitsStreams reports whether it may have another.
func (r *runner) admitsStreams() bool {
	return r.guard == nil || r.wasProved() && r.now()-r.guard.provedAt < proofLifetime
}

// announced handles the dialer's Announce.
func (r *runner) announced(a wire.Announcement) error {
	g := r.guard
	switch {
	case g.claim != nil || r.trunk.NotesDue() > maxAddresses:
		return errors.New("a proof is announced before the last has ended")
	case g.port != 0 && a.Port != g.port:
		return fmt.Errorf("a proof from port %d for a connection from port %d", a.Port, g.port)
	}
	ends := endsOf(r.info.Local, netip.AddrPortFrom(r.info.Remote.Addr(), a.Port))
	g.claim = &Claim{runner: r, ends: ends, hash: a.Hash, announcedAt: r.now()}
	r.listener.claims.add(g.claim)
	r.trunk.SendNote(wire.Expecting, nil)
	return nil
}

// tcpEnds identifies a TCP connection.
type tcpEnds struct{ local, remote netip.AddrPort }

func endsOf(local, remote netip.AddrPort) tcpEnds {
	plain := func(a netip.AddrPort) netip.AddrPort {
		return netip.AddrPortFrom(a.Addr().Unmap().WithZone(""), a.Port())
	}
	return tcpEnds{plain(local), plain(remote)}
}

// A Claim is a dialer's word that a TCP connection is its proof. It may be a lie.
//
// Two connections can match one claim: the kernel may still hold one that an earlier dial has
// reset, from the same port. So a claim lasts until it has met a connection that was not reset.
type Claim struct {
	runner      *runner
	ends        tcpEnds
	hash        [wire.HashSize]byte
	announcedAt time.Duration
	expiry      *time.Timer // takes it out of the listener's claims, whose lock guards it

	// The runner's lock guards these.
	holding     context.Context // nil before the first Check; ends when the program must get the connection
	stopHolding func()
}

// Check waits for the first bytes of a connection that c is about, and reports whether it was
// a proof. The caller then closes s. If not, s is untouched and belongs to the program.
func (c *Claim) Check(ctx context.Context, s proof.Socket) (wasProof bool) {
	r := c.runner
	r.mu.Lock()
	if c.holding == nil {
		c.holding, c.stopHolding = context.WithTimeout(ctx, holdTimeout)
		r.trunk.SendNote(wire.Holding, nil)
		if r.life.ended {
			c.withdraw()
		}
	}
	holding := c.holding
	r.unlock()

	secret, err := proof.Peek(holding, s)
	if errors.Is(err, syscall.ECONNRESET) { // a dialer has given up, and nothing came that a program could read
		return true
	}
	if err != nil || secret.Hash() == c.hash {
		r.listener.claims.drop(c)
	}
	if err != nil {
		return false
	}
	r.mu.Lock()
	defer r.unlock()
	if secret.Hash() != c.hash || r.guard.claim != c {
		proof.ResetOnClose(s)
		return true
	}
	c.stopHolding()
	err = r.keepAsLine(s)
	if err != nil {
		r.abort(err)
		return true
	}
	r.guard.provedAt, r.guard.claim = c.announcedAt, nil
	r.trunk.SendNote(wire.Proved, secret[:])
	r.schedule()
	return true
}

// keepAsLine makes the connection of a trunk's first proof its line.
func (r *runner) keepAsLine(s proof.Socket) error {
	if !r.wantsLine() {
		proof.ResetOnClose(s)
		return nil
	}
	conn, err := proof.Keep(s)
	if err == nil {
		r.adoptProof(conn)
	}
	return err
}

// withdraw is called, with the runner's lock, when the trunk has ended. c stays among the
// listener's claims, since its connection may be waiting in the kernel.
func (c *Claim) withdraw() {
	if c.stopHolding != nil {
		time.AfterFunc(holdAfterEnd, c.stopHolding)
	}
}

// A claimTable holds the claims that have yet to meet their connections.
type claimTable struct {
	mu      sync.Mutex // guards the rest; taken after a runner's
	byEnds  map[tcpEnds]*Claim
	pending chan struct{} // closed while there are any
}

func newClaimTable() *claimTable {
	return &claimTable{byEnds: map[tcpEnds]*Claim{}, pending: make(chan struct{})}
}

// add replaces any claim to the same connection.
func (t *claimTable) add(c *Claim) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.byEnds) == 0 {
		close(t.pending)
	}
	t.byEnds[c.ends] = c
	c.expiry = time.AfterFunc(proofLifetime, func() { t.drop(c) })
}

// drop removes c, unless it has been replaced.
func (t *claimTable) drop(c *Claim) {
	t.mu.Lock()
	defer t.mu.Unlock()
	c.expiry.Stop()
	if t.byEnds[c.ends] != c {
		return
	}
	if delete(t.byEnds, c.ends); len(t.byEnds) == 0 {
		t.pending = make(chan struct{})
	}
}

// ClaimTo returns the claim to a connection that the TCP listener beside l has accepted,
// or nil. The caller must then call its Check.
func (l *Listener) ClaimTo(local, remote netip.AddrPort) *Claim {
	l.claims.mu.Lock()
	defer l.claims.mu.Unlock()
	return l.claims.byEnds[endsOf(local, remote)]
}

// ClaimsPending returns a channel that is closed once a dialer waits for ClaimTo.
func (l *Listener) ClaimsPending() <-chan struct{} {
	l.claims.mu.Lock()
	defer l.claims.mu.Unlock()
	return l.claims.pending
}
