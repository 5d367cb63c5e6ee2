package engine

import (
	"net/netip"
	"sync"
	"time"

	"github.com/rdmanet/rdmanet/internal/engine/proof"
)

// A claimTable holds the claims that have yet to meet their connections.
type claimTable struct {
	mu      sync.Mutex // guards the rest; taken after a runner's
	byEnds  map[proof.Ends]*claim
	awaited map[proof.Ends]func(*claim) // connections that are held for a claim to come
	pending chan struct{}               // closed while byEnds has any
}

func newClaimTable() *claimTable {
	return &claimTable{byEnds: map[proof.Ends]*claim{}, awaited: map[proof.Ends]func(*claim){}, pending: make(chan struct{})}
}

// add replaces any claim to the same connection. It reports whether that is held already.
func (t *claimTable) add(c *claim) (wasAwaited bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.byEnds) == 0 {
		close(t.pending)
	}
	if replaced := t.byEnds[c.ends]; replaced != nil {
		replaced.expiry.Stop()
	}
	t.byEnds[c.ends] = c
	c.expiry = time.AfterFunc(proofLifetime, func() { t.drop(c) })
	deliver, wasAwaited := t.awaited[c.ends]
	if wasAwaited {
		delete(t.awaited, c.ends)
		deliver(c)
	}
	return wasAwaited
}

// drop removes c, unless it has been replaced.
func (t *claimTable) drop(c *claim) {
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

func (t *claimTable) find(ends proof.Ends) *claim {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.byEnds[ends]
}

// await has deliver called with the next claim to a connection, unless stop is called first.
func (t *claimTable) await(ends proof.Ends, deliver func(*claim)) (stop func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.awaited[ends] = deliver
	return func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		delete(t.awaited, ends)
	}
}

// ClaimTo returns the claim to a connection that the TCP listener beside l has accepted,
// or nil. The caller must then call its Check.
func (l *Listener) ClaimTo(local, remote netip.AddrPort) Claim {
	ends := proof.EndsOf(local, remote)
	own := l.claims.find(ends)
	if l.isShared() && (own == nil || own.isWithdrawn()) {
		if claimant := proof.FindClaim(ends); claimant != nil {
			return &siblingsClaim{l, ends, claimant}
		}
	}
	if own == nil {
		return nil
	}
	return own
}

func (c *claim) isWithdrawn() bool {
	c.runner.mu.Lock()
	defer c.runner.mu.Unlock()
	return !c.isCurrent()
}

// ClaimsPending returns a channel that is closed once a dialer waits for ClaimTo.
func (l *Listener) ClaimsPending() <-chan struct{} {
	l.claims.mu.Lock()
	defer l.claims.mu.Unlock()
	return l.claims.pending
}
