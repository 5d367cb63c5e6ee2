package engine

import (
	"cmp"
	"errors"
	"net/netip"
	"runtime"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rdmanet/rdmanet/internal/engine/poller"
	"github.com/rdmanet/rdmanet/internal/transport/fabric"
	"github.com/rdmanet/rdmanet/internal/transport/sim"
)

// A rig is a listener, and the means to dial it.
type rig struct {
	t      *testing.T
	net    *sim.Network
	engine *Engine
	host   netip.Addr
	ln     *Listener
	cfg    Config
}

// newBubbleEngine returns an engine that keeps away from Go's netpoller, whose waits
// virtual time cannot see through.
func newBubbleEngine(t fabric.Transport) *Engine {
	e := NewEngine(t, nil)
	e.yield, e.maxTrunks = runtime.Gosched, func() int { return 1 }
	return e
}

// A freezer stops the timers of the engines that it has been given.
type freezer struct{ thawed atomic.Pointer[chan struct{}] }

func (f *freezer) control(e *Engine) {
	e.beforeTimer = func() {
		if thawed := f.thawed.Load(); thawed != nil {
			<-*thawed
		}
	}
}

func (f *freezer) freeze() (thaw func()) {
	thawed := make(chan struct{})
	f.thawed.Store(&thawed)
	return func() { close(thawed) }
}

var withoutRecovery = Config{OutageTimeout: -1}

// inRig runs test in virtual time, on a network that moves by itself, and then checks that nothing is left over.
func inRig(t *testing.T, network sim.Config, cfg Config, test func(r *rig)) {
	synctest.Test(t, func(t *testing.T) {
		cfg.Spin = -1 // virtual time stands still for a spinner
		r := &rig{t: t, net: sim.New(network), host: sim.Host, cfg: cfg}
		r.engine = newBubbleEngine(r.net)
		t.Cleanup(func() {
			time.Sleep(2 * maxLinger)
			if usage, violations := r.net.Usage(), r.net.Violations(); usage != (sim.Usage{}) || len(violations) > 0 {
				t.Errorf("left over: %+v; violations: %v", usage, violations)
			}
		})
		r.listen(cfg)
		test(r)
	})
}

func (r *rig) listen(cfg Config) {
	ln, err := r.engine.Listen(netip.AddrPortFrom(r.host, 0), ListenConfig{Config: cfg})
	r.must(err)
	r.t.Cleanup(func() { _ = ln.Close() })
	r.ln = ln
}

func (r *rig) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) want(err, want error) {
	r.t.Helper()
	if !errors.Is(err, want) {
		r.t.Fatalf("error is %v, want %v", err, want)
	}
}

func (r *rig) accept() *Conn {
	r.t.Helper()
	c, err := r.ln.Accept()
	r.must(err)
	r.t.Cleanup(c.Abandon)
	return c
}

func (r *rig) pair() (client, server *Conn) {
	r.t.Helper()
	pending, err := r.engine.Dial(r.t.Context(), netip.AddrPort{}, r.ln.Addr(), r.cfg)
	r.must(err)
	client = pending.Open()
	r.t.Cleanup(client.Abandon)
	return client, r.accept()
}

// takes checks how much virtual time f takes.
func (r *rig) takes(least, most time.Duration, f func()) {
	r.t.Helper()
	start := time.Now()
	f()
	if took := time.Since(start); took < least || took > most {
		r.t.Fatalf("took %v, want %v to %v", took, least, most)
	}
}

// readToEnd returns the error that ends c's stream.
func readToEnd(c *Conn) error {
	for buf := make([]byte, 64<<10); ; {
		if _, err := c.Read(buf); err != nil {
			return err
		}
	}
}

func (r *rig) write(c *Conn, p []byte) {
	r.t.Helper()
	_, err := c.Write(p)
	r.must(err)
}

// linkFailure returns why c's link has ended, or nil.
func (c *Conn) linkFailure() error {
	time.Sleep(2 * poller.Tick)
	c.runner.mu.Lock()
	defer c.runner.unlock()
	return cmp.Or(c.runner.life.cause, c.runner.ep.cause)
}

// wrapEndpoint replaces the endpoint of c's trunk, for all but posting.
func wrapEndpoint[T fabric.Endpoint](c *Conn, wrap func(fabric.Endpoint) T) {
	c.runner.mu.Lock()
	defer c.runner.mu.Unlock()
	c.runner.ep.raw = wrap(c.runner.ep.raw)
}
