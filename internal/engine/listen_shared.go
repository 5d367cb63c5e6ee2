package engine

import (
	"context"
	"errors"
	"syscall"
	"time"

	"go.uber.org/zap"

	"github.com/rdmanet/rdmanet/internal/engine/proof"
	"github.com/rdmanet/rdmanet/internal/engine/trunk"
	"github.com/rdmanet/rdmanet/internal/engine/wire"
	"github.com/rdmanet/rdmanet/internal/transport/fabric"
)

// This file lets a guarded listener share its TCP port with siblings, which are listeners of
// other processes. prove_shared.go is the dialer's side.
//
// Only one sibling can have the RDMA port of that number, so it gets every dial's announcement, and
// publishes it on the host. If another sibling accepts the TCP connection, the dialer is sent to
// that one's redial port, and announces the connection again there.

// Share says that other processes may accept the TCP port's connections from now on. l is guarded.
func (l *Listener) Share() {
	l.shared.Store(true)
	for key := range l.trunks.Range {
		r := key.(*runner)
		r.mu.Lock()
		r.tellShared()
		r.unlock()
	}
}

func (l *Listener) isShared() bool { return l.shared.Load() }

func (r *runner) tellShared() {
	if !r.guard.shared {
		r.guard.shared = true
		r.trunk.SendNote(wire.Shared, nil)
	}
}

// takeOver returns a listener on l's address once no sibling has that, or nil once l has ended.
func (l *Listener) takeOver(opts fabric.Options) fabric.Listener {
	warned := false
	for pause := time.Duration(0); ; pause = min(2*pause+time.Millisecond, listenPause) {
		if proof.AwaitPort(l.ctx, l.addr) {
			pause = 0
		}
		if !sleep(l.ctx, pause) {
			return nil
		}
		inner, err := listenOn(l.engine.transport, l.addr, opts)
		if err == nil {
			return inner
		}
		if pause == listenPause && !warned {
			warned = true
			l.cfg.Logger.Warn("listening on TCP alone", zap.Stringer("local", l.addr), zap.Error(err))
		}
	}
}

// handleOnRedialPort also takes a request for a trunk, which a sibling has sent here.
func (l *Listener) handleOnRedialPort(req fabric.Request) {
	l.closing.Lock()
	defer l.closing.Unlock()
	if l.isShared() && l.ctx.Err() == nil {
		l.handle(req)
	} else {
		l.handleRedial(req)
	}
}

// publish lets the siblings find c, and then answers the dialer. It is called with the runner's lock.
func (c *claim) publish() {
	r := c.runner
	ctx, cancel := context.WithTimeout(context.Background(), proofLifetime)
	c.unpublish = cancel
	go func() {
		err := proof.PublishClaim(ctx, c.ends, func() {
			r.mu.Lock()
			defer r.unlock()
			c.expect()
		}, c.sendElsewhere)
		if err != nil {
			r.mu.Lock()
			defer r.unlock()
			r.listener.logRefusal(c.ends.Local, c.ends.Remote, err)
			if c.dial != nil {
				c.dial.end(trunk.Reset)
			}
		}
	}()
}

// sendElsewhere is called when a sibling holds c's connection.
func (c *claim) sendElsewhere(port uint16) {
	r := c.runner
	r.mu.Lock()
	defer r.unlock()
	if c.isCurrent() && c.holding == nil {
		r.trunk.SendNote(wire.Elsewhere, wire.ElsewhereBody(c.Subject, port))
		c.elsewhere = true
		r.listener.claims.drop(c)
	}
}

// A siblingsClaim is a Claim that a sibling has published.
type siblingsClaim struct {
	listener *Listener
	ends     proof.Ends
	claimant *proof.Claimant
}

// Check holds s until the dialer has made the claim again to this listener, or has given up.
func (c *siblingsClaim) Check(ctx context.Context, s proof.Socket) (wasProof bool) {
	holding, stopHolding := context.WithTimeout(ctx, holdTimeout)
	defer stopHolding()
	var own *claim // the claim table's lock guards it until stopAwaiting
	stopAwaiting := c.listener.claims.await(c.ends, func(made *claim) {
		own = made
		stopHolding()
	})
	go func() {
		c.claimant.Redirect(holding, c.listener.redialPort.Addr().Port())
		if sleep(holding, holdAfterEnd) {
			stopHolding()
		}
	}()
	_, err := proof.Peek(holding, s)
	stopAwaiting()
	switch {
	case errors.Is(err, syscall.ECONNRESET): // which the kernel reports only once
		return true
	case own != nil:
		return own.Check(ctx, s)
	}
	return err == nil
}

// handOut reports whether the program should get c, and tells a dialer that waits for that.
func (c *Conn) handOut() bool {
	r := c.runner
	r.mu.Lock()
	defer r.unlock()
	switch {
	case !c.awaitsAccept:
	case c.hasEnded(): // the dial has given up
		c.end(trunk.Reset)
		return false
	default:
		c.awaitsAccept = false
		r.trunk.SendNote(wire.Taken, wire.ProofBody(c.StreamID()))
	}
	return true
}
