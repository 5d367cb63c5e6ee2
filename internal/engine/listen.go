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
	"syscall"
	"time"

	"go.uber.org/zap"

	"github.com/rdmanet/rdmanet/internal/engine/proof"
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

	// listenPause is how often a persistent listener tries to replace a port that has failed.
	listenPause = time.Second
)

// ListenConfig configures a listener and the connections that it accepts.
type ListenConfig struct {
	Backlog int // most connections that have been answered and wait for Accept
	V6Only  bool

	// Guarded says that dialers must prove that the TCP port of the same address admits
	// them. The owner passes that port's connections to ClaimTo.
	Guarded bool

	// Shared is as a call of Share, and lets Listen succeed while another process has the RDMA port.
	Shared bool

	// Persistent makes the listener outlive its device, and listen again when it can.
	Persistent bool

	Config
}

// A Listener answers dials in the background, and hands out the connections.
type Listener struct {
	engine *Engine
	addr   netip.AddrPort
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
	shared     atomic.Bool
	closing    sync.Mutex // is held to end ctx in Close, and by any goroutine but serve that adds a worker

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
	switch {
	case err == nil:
		addr = inner.Addr()
	case !cfg.Shared || !errors.Is(err, syscall.EADDRINUSE):
		return nil, err
	}
	l := &Listener{
		engine: e, addr: addr, cfg: cfg, claims: newClaimTable(), requests: make(semaphore, maxWaitingRequests),
		backlog: backlog{size: cfg.Backlog, changed: make(chan struct{}, 1)},
	}
	l.ctx, l.cancel = context.WithCancelCause(context.Background())
	l.shared.Store(cfg.Shared)
	err = l.openRedialPort(opts)
	if err != nil {
		if inner != nil {
			_ = inner.Close() // err is the one to report
		}
		return nil, err
	}
	e.listeners.Store(l, nil)
	l.workers.Go(func() { l.serve(inner, opts) })
	return l, nil
}

func listenOn(t fabric.Transport, addr netip.AddrPort, opts fabric.Options) (fabric.Listener, error) {
	if sharer, ok := t.(fabric.PortSharer); ok {
		return sharer.ListenShared(addr, opts, wire.LoopbackOf)
	}
	return t.Listen(addr, opts)
}

// serve takes the requests of inner, and of any that replaces it. A persistent listener keeps its
// trunks meanwhile, and the connections that wait for Accept. inner is nil if another process has the port.
func (l *Listener) serve(inner fabric.Listener, opts fabric.Options) {
	if inner == nil {
		inner = l.takeOver(opts)
	}
	for ; inner != nil; inner = l.listenAgain(opts) {
		err := l.takeRequests(inner)
		switch {
		case l.ctx.Err() != nil:
		case l.cfg.Persistent:
			l.cfg.Logger.Warn("listening on TCP alone", zap.Stringer("local", l.addr), zap.Error(err))
		default:
			l.cfg.Logger.Error("listener failed", zap.Stringer("local", l.addr), zap.Error(err))
			l.cancel(err)
		}
	}
	l.stopAdmitting()
}

// takeRequests returns once inner has failed or l has been closed, and closes inner.
func (l *Listener) takeRequests(inner fabric.Listener) error {
	if l.cfg.Guarded {
		defer proof.MarkPort(l.addr)()
	}
	closeInner := sync.OnceFunc(func() { _ = inner.Close() }) // the port is free either way
	defer closeInner()
	defer context.AfterFunc(l.ctx, closeInner)()
	for {
		req, err := inner.Next()
		if err != nil {
			return err
		}
		l.handle(req)
	}
}

// listenAgain returns a new listener on l's address, or nil once l has ended.
func (l *Listener) listenAgain(opts fabric.Options) fabric.Listener {
	for sleep(l.ctx, listenPause) {
		inner, err := listenOn(l.engine.transport, l.addr, opts)
		switch {
		case err == nil:
			l.cfg.Logger.Warn("listening on RDMA too from now on", zap.Stringer("local", l.addr))
			return inner
		case errors.Is(err, syscall.EADDRINUSE) && l.isShared():
			return l.takeOver(opts)
		}
	}
	return nil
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
func (l *Listener) Addr() netip.AddrPort { return l.addr }

// Accept returns the next connection. An error is final.
func (l *Listener) Accept() (*Conn, error) { return l.AcceptUntil(nil) }

// AcceptUntil is Accept, but fails with os.ErrDeadlineExceeded, which is not final, if
// timeout is closed while it waits.
func (l *Listener) AcceptUntil(timeout <-chan struct{}) (*Conn, error) {
	for l.ctx.Err() == nil {
		if c := l.TryAccept(); c != nil {
			return c, nil
		}
		select {
		case <-l.Ready():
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

// TryAccept returns the next connection, or nil if none is waiting.
func (l *Listener) TryAccept() *Conn {
	for {
		if c := l.backlog.pop(); c == nil || !l.isShared() || c.handOut() {
			return c
		}
	}
}

// Ready returns a channel that has a token when TryAccept is worth another call.
func (l *Listener) Ready() <-chan struct{} { return l.backlog.changed }

// Close frees the port, and resets the connections that were never accepted. The others live on.
func (l *Listener) Close() error {
	err := net.ErrClosed
	l.once.Do(func() {
		l.closed.Store(true)
		l.closing.Lock()
		l.cancel(net.ErrClosed)
		l.closing.Unlock()
		err = nil
		l.workers.Wait()
		l.leaveRedialPort()
		l.engine.listeners.Delete(l)
	})
	return err
}
