package handle

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rdmanet/rdmanet/internal/engine"
	"github.com/rdmanet/rdmanet/internal/policy"
)

// acceptAhead is how many connections a listener holds ready, beyond its backlog.
const acceptAhead = 16

// A listener accepts ahead of the program, since an Acceptor cannot tell whether
// Accept would wait.
type listener struct {
	watch   watch
	inner   policy.Acceptor
	address string
	feeder  sync.WaitGroup
	options optionSet            // which each accepted connection starts with
	gate    atomic.Pointer[gate] // set once the handle has a socket; the gate then owns the listener

	mu      sync.Mutex // guards the rest
	changed broadcast  // announces each change of the rest
	conns   []policy.Conn
	err     error // of the Accept after those; no other starts until this has been reported
	closed  bool
}

func listen(address string, reusePort bool, callbacks *callbackQueue) (*listener, error) {
	network, hostport, _ := policy.SplitAddress(address) // withScheme has checked it
	inner, err := policy.ListenConfig{ReusePort: reusePort}.Listen(context.Background(), network, hostport)
	if err != nil {
		return nil, err
	}
	l := &listener{inner: inner, address: network + "://" + inner.Addr().String()}
	l.watch.init(l, callbacks)
	l.feeder.Go(l.feed)
	return l, nil
}

func (l *listener) feed() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for !l.closed {
		if l.err != nil || len(l.conns) == acceptAhead {
			l.awaitChange(startLimit(-1))
			continue
		}
		l.mu.Unlock()
		c, err := l.inner.Accept()
		l.mu.Lock()
		if l.err = err; err == nil {
			l.conns = append(l.conns, c)
		}
		l.changed.announce()
	}
}

// awaitChange reports whether a change came in time. It releases the lock meanwhile.
func (l *listener) awaitChange(limit limit) bool {
	changed := l.changed.next()
	l.mu.Unlock()
	defer l.mu.Lock()
	return limit.await(changed)
}

func (l *listener) accept(timeout time.Duration) (policy.Conn, error) {
	if l.gate.Load() != nil {
		return policy.Conn{}, errRelayed
	}
	c, err := l.next(timeout)
	l.watch.used(engine.Reading, err != nil)
	return c, err
}

func (l *listener) next(timeout time.Duration) (c policy.Conn, err error) {
	limit := startLimit(timeout)
	l.mu.Lock()
	defer l.mu.Unlock()
	for !l.ready(engine.Reading) {
		if !l.awaitChange(limit) {
			return c, notReady("accept", timeout)
		}
	}
	switch {
	case l.closed:
		return c, errClosed
	case len(l.conns) > 0:
		c, l.conns[0], l.conns = l.conns[0], policy.Conn{}, l.conns[1:]
	default:
		err, l.err = l.err, nil
	}
	l.changed.announce()
	return c, err
}

func (l *listener) ready(d engine.Direction) bool {
	return l.closed || d == engine.Reading && (len(l.conns) > 0 || l.err != nil)
}

func (l *listener) Ready(d engine.Direction) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.ready(d)
}

func (l *listener) Await(d engine.Direction) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for !l.ready(d) {
		l.awaitChange(startLimit(-1))
	}
}

func (l *listener) watcher() *watch { return &l.watch }

func (l *listener) localAddress() (string, error) { return l.address, nil }

func (l *listener) optionSet() *optionSet { return &l.options }

func (l *listener) openSocket(rs *relays) (int, error) {
	if l.gate.Load() != nil {
		return 0, errRelayed
	}
	return rs.listen(l)
}

// The port must be free when Close returns, and that waits for no peer.
func (l *listener) closesInBackground() bool { return false }

func (l *listener) close() error {
	if g := l.gate.Load(); g != nil {
		g.release()
		return nil
	}
	return l.stop()
}

// stop resets the connections that the program never accepted, as the kernel would.
func (l *listener) stop() error {
	l.mu.Lock()
	l.closed = true
	l.changed.announce()
	l.mu.Unlock()
	err := l.inner.Close()
	l.feeder.Wait()

	l.mu.Lock()
	defer l.mu.Unlock()
	for _, c := range l.conns {
		c.Reset()
	}
	l.conns = nil
	return err
}
