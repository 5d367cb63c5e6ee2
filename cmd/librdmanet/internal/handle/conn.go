package handle

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/rdmanet/rdmanet/internal/engine"
	"github.com/rdmanet/rdmanet/internal/policy"
)

// A conn is a connection, or a dial that may become one.
type conn struct {
	watch       watch
	cancelDial  context.CancelFunc
	nonBlocking atomic.Bool // the latest call had a timeout of zero
	options     *optionSet

	relay       atomic.Pointer[relay] // set once the handle has a socket; the relay then owns stream
	directReads sync.RWMutex          // shared by the program's reads, until the relay takes it for good

	dialled chan struct{} // closed once the rest is set
	usable  atomic.Bool   // dialled is closed and dialErr is nil, which this is quicker to tell

	dialErr         error
	stream          stream
	network, device string
	local, remote   net.Addr
}

func newConn(timeout time.Duration, options *optionSet, callbacks *callbackQueue) *conn {
	c := &conn{cancelDial: func() {}, options: options, dialled: make(chan struct{})}
	c.watch.init(c, callbacks)
	c.noteTimeout(timeout)
	return c
}

// dial starts a dial, which a positive timeout bounds.
func dial(address string, timeout time.Duration, callbacks *callbackQueue) *conn {
	c := newConn(timeout, new(optionSet), callbacks)
	ctx, cancel := context.WithCancel(context.Background())
	c.cancelDial = cancel
	go func() {
		defer cancel()
		dialer, start := policy.Dialer{Timeout: max(timeout, 0)}, time.Now()
		result, err := dialer.Dial(ctx, "tcp", address)
		switch {
		case err == nil:
		case ctx.Err() != nil:
			err = errClosed
		case timeout > 0 && time.Since(start) >= timeout && isTimeout(err):
			err = failure(syscall.ETIMEDOUT, err.Error())
		}
		c.establish(result, err)
	}()
	return c
}

// establish records the result of a dial or an accept.
func (c *conn) establish(result policy.Conn, err error) {
	switch {
	case err != nil:
	case result.IsStream():
		c.stream, c.network = result.Stream, result.Stream.Network
		c.local, c.remote = result.Stream.LocalAddr(), result.Stream.RemoteAddr()
		if info := result.Stream.Info(); !info.Soft {
			c.device = info.Device
		}
	default:
		tcp := result.Socket.(*net.TCPConn)
		c.network, c.local, c.remote = "tcp", tcp.LocalAddr(), tcp.RemoteAddr()
		c.stream, err = newTCPConn(tcp)
	}
	if err == nil {
		if err = c.options.attach(c.stream); err != nil {
			result.Reset()
		}
	}
	c.dialErr = err
	c.usable.Store(err == nil)
	close(c.dialled)
}

// twin returns the conn of another handle for the same connection, which is established.
func (c *conn) twin(callbacks *callbackQueue) *conn {
	t := newConn(0, c.options, callbacks)
	t.stream, t.network, t.device, t.local, t.remote = c.stream, c.network, c.device, c.local, c.remote
	t.usable.Store(true)
	close(t.dialled)
	return t
}

func (c *conn) noteTimeout(timeout time.Duration) {
	if zero := timeout == 0; zero != c.nonBlocking.Load() { // a load is much cheaper than a store
		c.nonBlocking.Store(zero)
	}
}

// awaitDial returns the result of the dial, and what is left of timeout.
func (c *conn) awaitDial(timeout time.Duration) (time.Duration, error) {
	if c.usable.Load() {
		return timeout, nil
	}
	limit := startLimit(timeout)
	if !limit.await(c.dialled) {
		return 0, notReady("dial", timeout)
	}
	if timeout > 0 {
		timeout = max(limit.left(), 1) // zero would change the error
	}
	return timeout, c.dialErr
}

func (c *conn) checkEstablished() error {
	_, err := c.awaitDial(0)
	if errors.Is(err, ErrWouldBlock) {
		return failure(syscall.ENOTCONN, "the dial is still under way")
	}
	return err
}

func (c *conn) read(p []byte, timeout time.Duration) (int, error) {
	c.noteTimeout(timeout)
	timeout, err := c.awaitDial(timeout)
	if err != nil || len(p) == 0 {
		return 0, err
	}
	if r := c.relay.Load(); r != nil {
		return 0, cmp.Or(r.readFailure(), errRelayed)
	}
	if !c.directReads.TryRLock() {
		return 0, errRelayed
	}
	n, err := c.stream.ReadWithin(p, timeout)
	c.directReads.RUnlock()
	if err == io.EOF { //nolint:errorlint // only the bare EOF is an orderly end
		return 0, nil
	}
	c.watch.used(engine.Reading, n < len(p))
	return n, c.wrap("read", err, timeout)
}

func (c *conn) write(p []byte, timeout time.Duration) (int, error) {
	c.noteTimeout(timeout)
	timeout, err := c.awaitDial(timeout)
	if err != nil {
		return 0, err
	}
	var n int
	if r := c.relay.Load(); r == nil {
		n, err = c.stream.WriteWithin(p, timeout)
	} else if n, err = r.write(p, timeout); errors.Is(err, engine.ErrNotReady) || !c.stream.Ready(engine.Writing) {
		r.noteFull()
	}
	if c.watch.used(engine.Writing, n < len(p)); n > 0 {
		return n, nil // a failure lasts, so the next call reports it
	}
	if s, ok := c.stream.(policy.Stream); ok && errors.Is(err, syscall.EPIPE) {
		_, failure := s.PeerState()             // which the engine reports only once
		if !errors.Is(failure, net.ErrClosed) { // as it is once a relay has finished
			err = cmp.Or(failure, err)
		}
	}
	return 0, c.wrap("write", err, timeout)
}

func (c *conn) closeWrite() error {
	if r := c.relay.Load(); r != nil {
		return c.wrap("close", r.closeWrite(), -1)
	}
	return c.wrap("close", c.stream.CloseWrite(), -1)
}

// wrap gives the cause of a call's failure its context.
func (c *conn) wrap(op string, err error, timeout time.Duration) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, engine.ErrNotReady):
		return notReady(op, timeout)
	case errors.As(err, new(*net.OpError)):
		return err
	}
	return fmt.Errorf("%s %s %v->%v: %w", op, c.network, c.local, c.remote, err)
}

func (c *conn) Ready(d engine.Direction) bool {
	select {
	case <-c.dialled:
		return c.dialErr != nil || c.stream.Ready(d)
	default:
		return false
	}
}

func (c *conn) Await(d engine.Direction) {
	if <-c.dialled; c.dialErr == nil {
		c.stream.Await(d)
	}
}

func (c *conn) watcher() *watch { return &c.watch }

func (c *conn) localAddress() (string, error) {
	if err := c.checkEstablished(); err != nil {
		return "", err
	}
	return c.network + "://" + c.local.String(), nil
}

func (c *conn) remoteAddress() string { return c.network + "://" + c.remote.String() }

func (c *conn) optionSet() *optionSet { return c.options }

func (c *conn) openSocket(rs *relays) (int, error) {
	if c.relay.Load() != nil {
		return 0, errRelayed
	}
	return rs.connect(c)
}

// A relay has a background of its own.
func (c *conn) closesInBackground() bool {
	return c.relay.Load() == nil && (c.nonBlocking.Load() || c.watch.inUse.Load())
}

func (c *conn) close() error {
	if r := c.relay.Load(); r != nil {
		r.release(c)
		return nil
	}
	c.cancelDial()
	if <-c.dialled; c.dialErr != nil {
		return nil
	}
	return c.wrap("close", c.stream.Close(), -1)
}
