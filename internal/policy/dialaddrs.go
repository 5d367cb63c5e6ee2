package policy

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/netip"
	"time"

	"github.com/rdmanet/rdmanet/internal/engine"
	"github.com/rdmanet/rdmanet/internal/transport/fabric"
	"github.com/rdmanet/rdmanet/internal/transport/meeting"
)

// fallbackDelay is how long a name's preferred family has a dial to itself, as in
// package net (RFC 6555).
const fallbackDelay = 300 * time.Millisecond

// An addrDialer dials the addresses that a target has resolved to.
type addrDialer struct {
	target
	source net.Addr // Dialer.LocalAddr, for errors
	local  netip.AddrPort
	cfg    engine.Config
	device string // Config.Device
}

// splitFamilies returns the addresses of the first one's family, and the others.
func splitFamilies(addrs []netip.AddrPort) (preferred, others []netip.AddrPort) {
	for _, addr := range addrs {
		if addr.Addr().Is4() == addrs[0].Addr().Is4() {
			preferred = append(preferred, addr)
		} else {
			others = append(others, addr)
		}
	}
	return preferred, others
}

// race dials preferred, and also others once those have failed or delay has passed.
// The listener's Accept sees only the connection that is returned.
func (a addrDialer) race(ctx context.Context, preferred, others []netip.AddrPort, delay time.Duration) (engine.Pending, error) {
	type result struct {
		pending engine.Pending
		err     error
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	returned := make(chan struct{})
	defer close(returned)
	start := func(remotes []netip.AddrPort) <-chan result {
		done := make(chan result)
		go func() {
			pending, err := a.inTurn(ctx, remotes)
			select {
			case done <- result{pending, err}:
			case <-returned:
				if err == nil {
					pending.Drop()
				}
			}
		}()
		return done
	}

	timer := time.NewTimer(delay)
	defer timer.Stop()
	first := start(preferred)
	var second <-chan result
	var firstErr, secondErr error
	for firstErr == nil || secondErr == nil {
		var r result
		select {
		case <-timer.C:
			second = start(others)
			continue
		case r = <-first:
			if firstErr = r.err; firstErr != nil && second == nil {
				timer.Reset(0)
			}
		case r = <-second:
			secondErr = r.err
		}
		if r.err == nil {
			return r.pending, nil
		}
	}
	return engine.Pending{}, firstOrFurthest(firstErr, secondErr)
}

// inTurn dials each of remotes until one connects.
func (a addrDialer) inTurn(ctx context.Context, remotes []netip.AddrPort) (engine.Pending, error) {
	var first error
	for i, remote := range remotes {
		attempt, cancel := shareDeadline(ctx, len(remotes)-i)
		var pending engine.Pending
		err := attempt.Err()
		if err == nil {
			pending, err = a.dial(attempt, remote)
		}
		cancel()
		if err == nil {
			return pending, nil
		}
		if !meeting.IsPathTimeout(err) { // that one is a timeout too, and says more
			err = cmp.Or(ctx.Err(), err)
		}
		err = OpError("dial", a.network, a.source, net.TCPAddrFromAddrPort(remote), err)
		if ctx.Err() != nil {
			return engine.Pending{}, err
		}
		first = firstOrFurthest(first, err)
	}
	return engine.Pending{}, first
}

func (a addrDialer) dial(ctx context.Context, remote netip.AddrPort) (engine.Pending, error) {
	if a.family == familyVerbs {
		return a.dialVerbs(ctx, remote)
	}
	return a.engine().Dial(ctx, a.local, remote, a.cfg)
}

// firstOrFurthest chooses the error to report. Like package net it takes the first,
// unless that address has no RDMA and a later one got further.
func firstOrFurthest(first, later error) error {
	if first == nil || errors.Is(first, fabric.ErrUnavailable) && !errors.Is(later, fabric.ErrUnavailable) {
		return later
	}
	return first
}

// shareDeadline gives one of several attempts its share of the time left, so
// that a silent address does not use it all.
func shareDeadline(ctx context.Context, attempts int) (context.Context, context.CancelFunc) {
	const least = 2 * time.Second
	deadline, ok := ctx.Deadline()
	if !ok || attempts == 1 {
		return ctx, func() {}
	}
	return context.WithTimeout(ctx, max(time.Until(deadline)/time.Duration(attempts), least))
}
