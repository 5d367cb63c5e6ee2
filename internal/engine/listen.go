package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"sync"
	"sync/atomic"

	"go.uber.org/zap"

	"github.com/rdmanet/rdmanet/internal/engine/wire"
	"github.com/rdmanet/rdmanet/internal/transport/fabric"
)

const (
	defaultBacklog = 1024

	// MaxBacklog bounds the backlog of a listener.
	MaxBacklog = 1 << 16
)

// ListenConfig configures a listener and the connections that it accepts.
type ListenConfig struct {
	Backlog int // most connections in their handshake or waiting for Accept
	V6Only  bool
	Config
}

// A Listener completes handshakes in the background, and hands out the results.
type Listener struct {
	engine *Engine
	inner  fabric.Listener
	cfg    ListenConfig

	// ctx ends when no more connections can come, with the reason as its cause.
	ctx    context.Context
	cancel context.CancelCauseFunc

	backlog chan struct{}  // holds a token for each connection not yet accepted
	ready   chan *Conn     // those of them that are open
	workers sync.WaitGroup // serve, and the handshakes that it starts
	closed  atomic.Bool
	once    sync.Once // for Close
}

// Listen listens on addr, which is as for fabric.Transport.
func (e *Engine) Listen(addr netip.AddrPort, cfg ListenConfig) (*Listener, error) {
	cfg.Config = cfg.withDefaults()
	cfg.Backlog = cmp.Or(cfg.Backlog, defaultBacklog)
	opts := cfg.options()
	opts.Backlog, opts.V6Only = max(cfg.Backlog, defaultBacklog), cfg.V6Only
	inner, err := listenOn(e.transport, addr, opts)
	if err != nil {
		return nil, err
	}
	l := &Listener{
		engine: e, inner: inner, cfg: cfg,
		backlog: make(chan struct{}, cfg.Backlog), ready: make(chan *Conn, cfg.Backlog),
	}
	l.ctx, l.cancel = context.WithCancelCause(context.Background())
	l.workers.Go(l.serve)
	e.live.Store(l, nil)
	return l, nil
}

func listenOn(t fabric.Transport, addr netip.AddrPort, opts fabric.Options) (fabric.Listener, error) {
	if sharer, ok := t.(fabric.PortSharer); ok {
		return sharer.ListenShared(addr, opts, loopbackOf)
	}
	return t.Listen(addr, opts)
}

// loopbackOf returns the loopback address that a dialer's hello names, if any.
func loopbackOf(data []byte) netip.Addr {
	hello, _ := wire.ParseHello(data) // serve refuses a bad one
	return hello.Loopback
}

// Addr returns the address listened on.
func (l *Listener) Addr() netip.AddrPort { return l.inner.Addr() }

// Accept returns the next connection. An error is final.
func (l *Listener) Accept() (*Conn, error) { return l.AcceptUntil(nil) }

// AcceptUntil is Accept, but fails with os.ErrDeadlineExceeded, which is not final, if
// timeout is closed while it waits.
func (l *Listener) AcceptUntil(timeout <-chan struct{}) (*Conn, error) {
	if l.ctx.Err() == nil {
		select {
		case c := <-l.ready:
			<-l.backlog
			c.mu.Lock()
			defer c.mu.Unlock()
			c.rx.size.mayGrow = true
			return c, nil
		case <-timeout:
			return nil, os.ErrDeadlineExceeded
		case <-l.ctx.Done():
		}
	}
	if l.closed.Load() {
		return nil, net.ErrClosed
	}
	return nil, context.Cause(l.ctx)
}

// Close frees the port, and resets the connections that were never accepted.
func (l *Listener) Close() error {
	err := net.ErrClosed
	l.once.Do(func() {
		l.closed.Store(true)
		l.engine.live.Delete(l)
		l.cancel(net.ErrClosed)
		err = l.inner.Close()
		l.workers.Wait()
		for {
			select {
			case c := <-l.ready:
				_ = c.whileInUse(func() { c.beginClose(resetQueued) }) // nobody else can have closed it
			default:
				return
			}
		}
	})
	return err
}

func (l *Listener) serve() {
	for {
		req, err := l.inner.Next()
		if err != nil {
			if !errors.Is(err, net.ErrClosed) {
				l.cfg.Logger.Error("listener failed", zap.Stringer("local", l.Addr()), zap.Error(err))
			}
			l.cancel(err)
			return
		}
		hello, err := wire.ParseHello(req.Data())
		if err != nil {
			l.refuse(req, wire.RefusedHello, err)
			continue
		}
		if err := l.checkAddress(req, hello.Loopback); err != nil {
			l.refuse(req, wire.RefusedAddress, err)
			continue
		}
		select {
		case l.backlog <- struct{}{}:
			l.workers.Go(func() { l.admit(req, hello) })
		default:
			l.refuse(req, wire.RefusedBacklog, fmt.Errorf("the backlog of %d is full", l.cfg.Backlog))
		}
	}
}

// checkAddress does the filtering that rdma_cm leaves undone: it treats a
// loopback address as a wildcard, and believes what a dialer says of itself.
func (l *Listener) checkAddress(req fabric.Request, loopback netip.Addr) error {
	local, remote := req.Addrs()
	bound, dialled := l.Addr().Addr(), cmp.Or(loopback, local.Addr())
	if (dialled.IsLoopback() || remote.Addr().IsLoopback()) && !req.SameHost() {
		return errors.New("another host claims a loopback address")
	}
	if !fabric.Accepts(bound, l.cfg.V6Only, dialled) {
		return fmt.Errorf("the request is for %v", dialled)
	}
	return nil
}

func (l *Listener) refuse(req fabric.Request, why wire.Refusal, err error) {
	req.Reject(why.Marshal())
	l.logRefusal(req, err)
}

func (l *Listener) logRefusal(req fabric.Request, err error) {
	local, remote := req.Addrs()
	metrics.refused.Add(1)
	l.cfg.Logger.Warn("connection not accepted",
		zap.Stringer("local", local), zap.Stringer("remote", remote), zap.Error(err))
}
