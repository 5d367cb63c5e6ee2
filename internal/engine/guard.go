package engine

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"syscall"
	"time"

	"github.com/rdmanet/rdmanet/internal/engine/proof"
	"github.com/rdmanet/rdmanet/internal/engine/trunk"
	"github.com/rdmanet/rdmanet/internal/engine/wire"
)

// This file is the listener's side of a proof, which package proof explains. prove.go is the dialer's.

// holdAfterEnd is how long a connection is still held once the trunk or the dial that announced it
// has ended, since the secret or a reset may be on its way. It allows for one lost packet.
const holdAfterEnd = 500 * time.Millisecond

// notesOfOneProof is how many frames a listener sends about one proof, at most.
const notesOfOneProof = 4

// maxUnprovedAnnouncements bounds the claims that a dialer whom TCP has never admitted can make on one trunk.
const maxUnprovedAnnouncements = 1024

var errUnproved = errors.New("the dialer has not shown that the TCP port admits it")

// A guard is what a guarded listener knows of one trunk's proofs. The runner's lock guards it.
type guard struct {
	port     uint16            // that the dialer wants as its source port, and so must connect from, or zero
	provedAt time.Duration     // when the last proof that succeeded was announced, or zero
	shared   bool              // the dialer has been told that the port is
	claims   map[uint32]*claim // those that are under way or have failed, by subject

	announcements int
}

// wasProved reports whether TCP has ever admitted the trunk's dialer.
func (r *runner) wasProved() bool { return r.guard == nil || r.guard.provedAt != 0 }

func (r *runner) hasFreshProof() bool {
	return r.guard.provedAt != 0 && r.now()-r.guard.provedAt < proofLifetime
}

// answersOpen reports whether the trunk may have another stream.
func (r *runner) answersOpen() bool { return r.guard == nil || r.guard.shared || r.hasFreshProof() }

// isProved reports whether the program may get c, which has been answered.
func (c *Conn) isProved() bool {
	r := c.runner
	if r.guard != nil && r.guard.shared { // then it was answered without a proof
		return c.awaitsAccept || r.hasFreshProof()
	}
	return r.wasProved()
}

// announced handles the dialer's Announce.
func (r *runner) announced(a wire.Announcement) error {
	g, l := r.guard, r.listener
	if l.isShared() {
		r.tellShared()
	}
	c := &claim{runner: r, Announcement: a, announcedAt: r.now()}
	if s := r.trunk.Streams()[a.Subject]; s != nil && s.IsAnswered() && !s.IsEstablished() {
		c.dial = connOf(s)
	}
	switch {
	case g.claims[a.Subject] != nil || r.trunk.NotesDue() > maxAddresses+notesOfOneProof*(1+l.cfg.Backlog):
		return errors.New("a proof is announced before the last has ended")
	case g.port != 0 && a.Port != g.port:
		return fmt.Errorf("a proof from port %d for a connection from port %d", a.Port, g.port)
	case a.Subject != wholeTrunk && !g.shared:
		return errors.New("a proof for one dial to a port that is not shared")
	case g.shared && (c.dial == nil || c.dial.awaitsAccept): // Shared or the stream's end answers it
		return nil
	}
	c.ends = proof.EndsOf(r.info.Local, netip.AddrPortFrom(r.info.Remote.Addr(), a.Port))
	g.claims[a.Subject] = c
	if g.announcements++; g.announcements == maxUnprovedAnnouncements && !r.wasProved() {
		r.trunk.Retire()
	}
	wasAwaited := l.claims.add(c)
	if g.shared && !wasAwaited {
		c.publish()
	} else {
		c.expect()
	}
	return nil
}

// A Claim is a dialer's word that a TCP connection is its proof. It may be a lie.
type Claim interface {
	// Check waits for the first bytes of s, and reports whether it was a proof. The caller
	// then closes s. If not, s is untouched and belongs to the program.
	Check(ctx context.Context, s proof.Socket) (wasProof bool)
}

// A claim is a Claim that one of the listener's own trunks has made.
//
// Two connections can match one claim: the kernel may still hold one that an earlier dial has
// reset, from the same port. So a claim lasts until it has met a connection that was not reset.
type claim struct {
	wire.Announcement
	runner      *runner
	ends        proof.Ends
	announcedAt time.Duration
	expiry      *time.Timer // takes it out of the listener's claims, whose lock guards it

	// The runner's lock guards these.
	dial        *Conn // that the proof is for; nil if it is for the whole trunk, or has ended
	expected    bool
	holding     context.Context // nil before the first Check; ends when the program must get the connection
	stopHolding func()
	unpublish   func() // nil unless other processes can find the claim
	elsewhere   bool   // one of them holds the connection
}

// isCurrent reports whether the dialer still waits for c's answers.
func (c *claim) isCurrent() bool { return c.runner.guard.claims[c.Subject] == c && !c.elsewhere }

func (c *claim) send(step wire.Type, rest ...byte) {
	if c.isCurrent() {
		c.runner.trunk.SendNote(step, wire.ProofBody(c.Subject, rest...))
	}
}

// expect sends Expecting, once.
func (c *claim) expect() {
	if !c.expected {
		c.expected = true
		c.send(wire.Expecting)
	}
}

func (c *claim) Check(ctx context.Context, s proof.Socket) (wasProof bool) {
	r := c.runner
	r.mu.Lock()
	if c.holding == nil {
		c.holding, c.stopHolding = context.WithTimeout(ctx, holdTimeout)
		c.expect()
		c.send(wire.Holding)
		if !c.isCurrent() {
			time.AfterFunc(holdAfterEnd, c.stopHolding)
		}
	}
	holding := c.holding
	r.unlock()

	secret, err := proof.Peek(holding, s)
	if errors.Is(err, syscall.ECONNRESET) { // a dialer has given up, and nothing came that a program could read
		return true
	}
	if err != nil || secret.Hash() == c.Hash {
		r.listener.claims.drop(c)
	}
	if err != nil {
		return false
	}
	r.mu.Lock()
	defer r.unlock()
	if secret.Hash() == c.Hash && c.isCurrent() && c.takePort() {
		c.succeed(s, secret)
	} else {
		proof.ResetOnClose(s)
	}
	return true
}

// takePort gives the dial the source port of its proof, which no other process's connection can
// have. If the program has yet to close an older one with that port, the dial must start again.
func (c *claim) takePort() bool {
	dial, ports := c.dial, &c.runner.engine.ports
	if dial == nil || dial.port == c.Port {
		return true
	}
	if !dial.inUse() {
		return false
	}
	ports.put(c.runner.ports, dial.port)
	if dial.port = ports.take(c.runner.ports, c.Port); dial.port != c.Port {
		dial.end(trunk.Reset)
	}
	return dial.inUse()
}

// succeed is called when s has shown the secret.
func (c *claim) succeed(s proof.Socket, secret proof.Secret) {
	r := c.runner
	c.stopHolding()
	err := r.keepAsLine(s)
	if err != nil {
		r.abort(err)
		return
	}
	r.guard.provedAt = max(r.guard.provedAt, c.announcedAt)
	if c.dial != nil {
		c.dial.awaitsAccept = true
	}
	c.send(wire.Proved, secret[:]...)
	c.finish()
	r.schedule()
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

// finish makes the trunk forget c.
func (c *claim) finish() {
	delete(c.runner.guard.claims, c.Subject)
	c.dial = nil
	if c.unpublish != nil {
		c.unpublish()
	}
}

// withdraw is called, with the runner's lock, when c's subject has ended. c stays among the
// listener's claims, since its connection may be waiting in the kernel.
func (c *claim) withdraw() {
	c.finish()
	if c.stopHolding != nil {
		time.AfterFunc(holdAfterEnd, c.stopHolding)
	}
}
