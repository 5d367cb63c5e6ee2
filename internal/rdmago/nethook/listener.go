//go:build linux

package nethook

import (
	"sync/atomic"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sys/unix"

	"github.com/rdmanet/rdmanet/internal/policy"
)

// A Listener stands behind a *net.TCPListener. Its owner must close it.
type Listener struct {
	inner   *policy.Listener
	hooks   *Hooks
	options atomic.Pointer[Change] // that its connections inherit
}

func (h *Hooks) newListener(inner *policy.Listener, options *Change) *Listener {
	l := &Listener{inner: inner, hooks: h}
	l.options.Store(options)
	return l
}

// Port returns the port that l listens on.
func (l *Listener) Port() int { return l.inner.Port() }

// Accept returns a connection of the library, or else one of the TCP listener.
func (l *Listener) Accept() (*Conn, policy.Socket, error) {
	c, err := l.inner.Accept()
	if c.IsStream() {
		return newConn(c.Stream, l, l.options.Load()), nil, nil
	}
	return nil, c.Socket, cause(err)
}

// Share is called before the program gets the descriptor of l's socket, which it may pass on.
// It reports whether that socket would bring whoever has it their share of l's clients.
func (l *Listener) Share() bool { return l.inner.Share() }

// Control calls f with l's socket, once Share has succeeded.
func (l *Listener) Control(socket int, f func(fd uintptr)) {
	change, _ := Watch(socket, func() error {
		f(uintptr(socket))
		return nil
	})
	if err := change.unobeyed(besideTCP); err != nil {
		l.useTCPFromNowOn(err)
	}
	if earlier := l.options.Load(); earlier != nil {
		change.before = earlier.before
	}
	l.options.Store(change)
}

func (l *Listener) logger() *zap.Logger { return l.hooks.logger }

func (l *Listener) useTCPFromNowOn(reason error) { l.inner.UseTCPAlone(reason) }

// IsReadable reports whether an accept on socket would return at once.
func IsReadable(socket uintptr) bool {
	fds := []unix.PollFd{{Fd: int32(socket), Events: unix.POLLIN}}
	_, _ = unix.Poll(fds, 0) // even if it is interrupted, it has looked once
	return fds[0].Revents != 0
}

// SetDeadline sets the deadline of Accept.
func (l *Listener) SetDeadline(t time.Time) error { return cause(l.inner.SetDeadline(t)) }

// Close closes l, and interrupts Accept.
func (l *Listener) Close() error { return cause(l.inner.Close()) }
