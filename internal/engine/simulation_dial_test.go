package engine

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"syscall"
	"testing/synctest"
	"time"
)

// This file holds how the connections of TestSimulation begin.

const maxDials = 12

// A dialCall is a dial from its start until its Pending has been opened or dropped.
type dialCall struct {
	cancel              context.CancelFunc
	cancelled, returned bool
	closings            int // of the listener, at the start
	pending             *Pending
	returnedAt          time.Time
}

func (d *dialCall) done() bool { return d.returned && d.pending == nil }

func (w *world) dial() {
	if len(w.dials) == maxDials {
		return
	}
	ctx, cancel := context.WithCancel(context.Background())
	d, addr, opensAtOnce := &dialCall{cancel: cancel, closings: w.closings}, w.listener.Addr(), w.rng.IntN(4) > 0
	w.dials = append(w.dials, d)
	w.spawn(func() {
		defer cancel()
		var p Pending
		var err error
		w.aside(func() { p, err = w.engines[0].Dial(ctx, netip.AddrPort{}, addr, w.configs[0]) })
		d.returned, d.returnedAt = true, time.Now()
		refused := errors.Is(err, syscall.ECONNREFUSED)
		w.cover.note("a dial is cancelled", errors.Is(err, context.Canceled))
		w.cover.note("a dial is refused", refused)
		switch {
		case err == nil:
			if d.pending = &p; opensAtOnce {
				w.open(d)
			}
		case d.cancelled && errors.Is(err, context.Canceled):
		case refused && w.sawClosing(d):
		case w.damaged.Load() && (refused || errors.Is(err, errInjected)):
		case w.disturbed.Load() && (refused || errors.Is(err, errInjected) || errors.Is(err, syscall.ETIMEDOUT)): // of a trunk's first link
		default:
			w.failf("Dial: %v", err)
		}
	})
}

// sawClosing reports whether a listener has been closing since d began.
func (w *world) sawClosing(d *dialCall) bool { return w.closings != d.closings || w.closings%2 == 1 }

func (w *world) open(d *dialCall) {
	a, b := w.newActor(0), w.newActor(1)
	a.Conn, a.dial, a.peer, b.peer = d.pending.Open(), d, b, a
	d.pending = nil
	w.dialers, w.actors = append(w.dialers, a), append(w.actors, a)
}

func (w *world) openOlderThan(age time.Duration) {
	for _, d := range w.dials {
		if d.pending != nil && time.Since(d.returnedAt) >= age {
			w.open(d)
		}
	}
}

// disturbDial cancels a dial, or opens or drops its result.
func (w *world) disturbDial() {
	switch d := pick(w.rng, w.dials...); {
	case !d.returned:
		d.cancelled = true
		d.cancel()
	case d.pending == nil:
	case w.rng.IntN(2) == 0:
		w.open(d)
	default:
		d.pending.Drop()
		d.pending = nil
	}
}

var noWait = func() chan struct{} {
	c := make(chan struct{})
	close(c)
	return c
}()

// accept takes a connection if one is ready, and reports whether one was.
func (w *world) accept() bool {
	var c *Conn
	w.aside(func() { c, _ = w.listener.AcceptUntil(noWait) })
	if c == nil {
		return false
	}
	from := c.Info().Remote
	for _, other := range w.actors {
		if other.side == 1 && other.ended == stillOpen && other.Info().Remote == from {
			w.failf("two connections come from %v", from)
		}
	}
	i := slices.IndexFunc(w.dialers, func(a *actor) bool {
		return a.peer.Conn == nil && a.Info().Local == from && a.StreamID() == c.StreamID() && a.runner.info.Local == c.runner.info.Remote
	})
	if i < 0 {
		w.failf("Accept returned a connection that no dial has opened")
	}
	w.dialers[i].peer.Conn = c
	w.actors = append(w.actors, w.dialers[i].peer)
	return true
}

// acceptAll ends every dial, and accepts the connections.
func (w *world) acceptAll() {
	w.until("the dials to end", func() bool {
		w.openOlderThan(0)
		for w.drain(); w.accept(); {
			w.drain()
		}
		return !slices.ContainsFunc(w.dials, func(d *dialCall) bool { return !d.done() }) &&
			!slices.ContainsFunc(w.dialers, func(a *actor) bool { return a.peer.Conn == nil && !w.mayBeLost(a) })
	})
}

// mayBeLost reports whether Accept need not return the peer of the dialer a.
// A listener does not wait for a trunk that has disconnected before its first message.
func (w *world) mayBeLost(a *actor) bool {
	return w.damaged.Load() || w.sawClosing(a.dial) || w.disturbed.Load() && a.StreamID() == 1 && a.hasFailed()
}

func (a *actor) hasFailed() bool {
	state, _ := a.PeerState()
	return state == PeerFailed
}

// restartListener closes the listener, and lets another take its port.
func (w *world) restartListener() {
	w.closings++
	w.aside(func() { _ = w.listener.Close() })
	for range w.rng.IntN(10) {
		w.net.Step(w.rng)
		w.aside(synctest.Wait)
	}
	w.listen(w.listener.Addr().Port())
	w.closings++
}
