package engine

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/netip"
	"os"
	"sync"
	"sync/atomic"

	"go.uber.org/zap"

	"github.com/rdmanet/rdmanet/internal/engine/trunk"
	"github.com/rdmanet/rdmanet/internal/engine/wire"
	"github.com/rdmanet/rdmanet/internal/transport/fabric"
)

const (
	defaultBacklog = 1024

	// MaxBacklog bounds the backlog of a listener.
	MaxBacklog = 1 << 16

	// maxIdleTrunks is how many trunks without a stream a listener keeps, since each pins memory.
	maxIdleTrunks = 1024
)

// ListenConfig configures a listener and the connections that it accepts.
type ListenConfig struct {
	Backlog int // most connections that have been answered and wait for Accept
	V6Only  bool

	// Guarded says that dialers must prove that the TCP port of the same address admits
	// them. The owner passes that port's connections to ClaimTo.
	Guarded bool

	Config
}

// A Listener answers dials in the background, and hands out the connections.
type Listener struct {
	engine *Engine
	inner  fabric.Listener
	cfg    ListenConfig

	// ctx ends when no more connections can come, with the reason as its cause.
	ctx    context.Context
	cancel context.CancelCauseFunc

	backlog    backlog
	claims     *claimTable
	trunks     sync.Map // holds each *runner that has not finished, as a key
	idleTrunks atomic.Int32
	requests   semaphore      // has a token for each request for a trunk that waits for the backlog
	workers    sync.WaitGroup // serve, and the handshakes that it starts
	closed     atomic.Bool

	redialPort  fabric.Listener // or nil
	redialUsers atomic.Int32

	once sync.Once // for Close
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
		engine: e, inner: inner, cfg: cfg, claims: newClaimTable(), requests: make(semaphore, maxWaitingRequests),
		backlog: backlog{size: cfg.Backlog, changed: make(chan struct{}, 1)},
	}
	err = l.openRedialPort(opts)
	if err != nil {
		_ = inner.Close() // err is the one to report
		return nil, err
	}
	l.ctx, l.cancel = context.WithCancelCause(context.Background())
	e.listeners.Store(l, nil)
	l.workers.Go(l.serve)
	return l, nil
}

func listenOn(t fabric.Transport, addr netip.AddrPort, opts fabric.Options) (fabric.Listener, error) {
	if sharer, ok := t.(fabric.PortSharer); ok {
		return sharer.ListenShared(addr, opts, wire.LoopbackOf)
	}
	return t.Listen(addr, opts)
}

func (l *Listener) serve() {
	for {
		req, err := l.inner.Next()
		if err == nil {
			l.handle(req)
			continue
		}
		if !errors.Is(err, net.ErrClosed) {
			l.cfg.Logger.Error("listener failed", zap.Stringer("local", l.Addr()), zap.Error(err))
		}
		l.cancel(err)
		l.stopAdmitting()
		return
	}
}

// stopAdmitting resets the connections that were never accepted, and retires the trunks.
// Their dialers then make new ones, which reach whoever listens on the port next.
func (l *Listener) stopAdmitting() {
	for _, c := range l.backlog.close() {
		c.reset()
	}
	for key := range l.trunks.Range {
		r := key.(*runner)
		r.mu.Lock()
		r.retire()
		r.unlock()
	}
}

// retire ends the admission of streams on a trunk whose listener has closed.
func (r *runner) retire() {
	r.trunk.Retire()
	for _, s := range r.trunk.Streams() {
		if !s.IsEstablished() {
			connOf(s).end(trunk.Reset)
		}
	}
}

// countIdle notes that a trunk has lost its last stream or has got one, and reports
// whether it is one idle trunk too many.
func (l *Listener) countIdle(idle bool) (tooMany bool) {
	if !idle {
		l.idleTrunks.Add(-1)
		return false
	}
	return l.idleTrunks.Add(1) > maxIdleTrunks
}

// Addr returns the address listened on.
func (l *Listener) Addr() netip.AddrPort { return l.inner.Addr() }

// Done returns a channel that is closed once l has been closed or has failed.
func (l *Listener) Done() <-chan struct{} { return l.ctx.Done() }

// Accept returns the next connection. An error is final.
func (l *Listener) Accept() (*Conn, error) { return l.AcceptUntil(nil) }

// AcceptUntil is Accept, but fails with os.ErrDeadlineExceeded, which is not final, if
// timeout is closed while it waits.
func (l *Listener) AcceptUntil(timeout <-chan struct{}) (*Conn, error) {
	for l.ctx.Err() == nil {
		c := l.backlog.pop()
		if c != nil {
			return c, nil
		}
		select {
		case <-l.backlog.changed:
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

// Close frees the port, and resets the connections that were never accepted. The others live on.
func (l *Listener) Close() error {
	err := net.ErrClosed
	l.once.Do(func() {
		l.closed.Store(true)
		l.cancel(net.ErrClosed)
		err = l.inner.Close()
		l.workers.Wait()
		l.leaveRedialPort()
		l.engine.listeners.Delete(l)
	})
	return err
}
