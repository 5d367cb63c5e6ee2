package engine

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/rdmanet/rdmanet/internal/engine/proof"
)

// addPause is how long no trunk is added to a route after that has failed.
const addPause = 5 * time.Second

// A route is what two dials must have in common to share a trunk. They then surely reach
// the same listener from the same address.
type route struct {
	scope         string
	local, remote netip.AddrPort
	cfg           Config // without Logger and Spare
}

func (e *Engine) routeOf(local, remote netip.AddrPort, cfg Config) route {
	cfg.Logger, cfg.Spare = nil, nil
	return route{e.scope, local, remote, cfg}
}

// A pool holds the trunks that dials may share. The zero value is empty.
type pool struct {
	mu     sync.Mutex // guards routes and its values; no other lock is taken under it
	routes map[route]*routeTrunks
}

type routeTrunks struct {
	runners  []*runner // never changed in place
	attempt  *attempt  // the dial that is making another, or nil
	addAfter time.Time
}

// An attempt is the making of a trunk, which other dials wait for.
type attempt struct {
	spare    *proof.Spare  // of the dial that makes it
	done     chan struct{} // closed once the rest is set
	err      error         // that they would get too
	unshared bool          // the listener or the path allows no sharing
}

// dialPooled opens a stream on one of the route's trunks, which it makes if need be.
func (e *Engine) dialPooled(ctx context.Context, local, remote netip.AddrPort, cfg Config) (*Conn, error) {
	to := e.routeOf(local, remote, cfg)
	for ctx.Err() == nil {
		runners := e.pool.runnersOf(to)
		r, allBusy := leastLoaded(runners)
		if r == nil || allBusy && len(runners) < e.maxTrunks() {
			a, mine := e.pool.join(to, runners, r != nil, cfg.Spare)
			switch {
			case mine:
				c, err := e.dialTrunk(ctx, local, remote, cfg)
				e.pool.finish(to, c, err, ctx.Err() != nil || errors.Is(err, context.DeadlineExceeded) || errors.Is(err, errDialUsesTCP))
				if err == nil || r == nil {
					return c, err
				}
			case r == nil && a == nil: // the route's trunks have changed
				continue
			case r == nil:
				cfg.Spare.Follow(a.spare)
				select {
				case <-a.done:
				case <-ctx.Done():
					return nil, ctx.Err()
				}
				if a.err != nil {
					return nil, a.err
				}
				if a.unshared {
					return e.dialTrunk(ctx, local, remote, cfg)
				}
				continue
			}
		}
		c, err := r.open(ctx, cfg)
		if !errors.Is(err, errTrunkGone) {
			return c, err
		}
	}
	return nil, ctx.Err()
}

// leastLoaded returns the trunk that should take another stream, or nil if none can. It
// prefers one that is not busy, and then the one with the fewest streams.
func leastLoaded(runners []*runner) (best *runner, bestIsBusy bool) {
	var fewest int
	for _, r := range runners {
		r.mu.Lock()
		usable, busy, streams := r.canOpen(), r.link.IsBusy(), r.trunk.Len()
		r.mu.Unlock()
		if usable && (best == nil || bestIsBusy && !busy || busy == bestIsBusy && streams < fewest) {
			best, bestIsBusy, fewest = r, busy, streams
		}
	}
	return best, bestIsBusy
}

func (p *pool) runnersOf(to route) []*runner {
	p.mu.Lock()
	defer p.mu.Unlock()
	if trunks := p.routes[to]; trunks != nil {
		return trunks.runners
	}
	return nil
}

// join returns the attempt to add a trunk to a route that had the seen ones, and whether
// the caller must make it. It returns nil if there is no call for one now.
func (p *pool) join(to route, seen []*runner, optional bool, spare *proof.Spare) (a *attempt, mine bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	trunks := p.routes[to]
	if trunks == nil {
		if p.routes == nil {
			p.routes = map[route]*routeTrunks{}
		}
		trunks = new(routeTrunks)
		p.routes[to] = trunks
	} else if !slices.Equal(trunks.runners, seen) || optional && time.Now().Before(trunks.addAfter) {
		return nil, false
	}
	if mine = trunks.attempt == nil; mine {
		trunks.attempt = &attempt{spare: spare, done: make(chan struct{})}
	}
	return trunks.attempt, mine
}

// finish records the result of an attempt. If the dial itself has given it up, those
// who wait try for themselves.
func (p *pool) finish(to route, first *Conn, err error, interrupted bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	trunks := p.routes[to]
	a := trunks.attempt
	switch {
	case err != nil:
		trunks.addAfter = time.Now().Add(addPause)
		if !interrupted {
			a.err = err
		}
	case !first.runner.trunk.IsShared():
		a.unshared = true
	case !first.runner.leftPool:
		trunks.runners = append(slices.Clip(trunks.runners), first.runner)
	}
	trunks.attempt = nil
	close(a.done)
	p.dropIfEmpty(to, trunks)
}

// remove forgets a trunk that has finished.
func (p *pool) remove(r *runner) {
	p.mu.Lock()
	defer p.mu.Unlock()
	r.leftPool = true
	if trunks := p.routes[r.route]; trunks != nil {
		trunks.runners = slices.DeleteFunc(slices.Clone(trunks.runners), func(other *runner) bool { return other == r })
		p.dropIfEmpty(r.route, trunks)
	}
}

func (p *pool) dropIfEmpty(to route, trunks *routeTrunks) {
	if len(trunks.runners) == 0 && trunks.attempt == nil {
		delete(p.routes, to)
	}
}
