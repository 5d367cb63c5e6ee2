package nethook

import (
	"time"

	"github.com/rdmanet/rdmanet/internal/policy"
)

// A Listener stands behind a *net.TCPListener. Its owner must close it.
type Listener struct{ inner *policy.Listener }

// Port returns the port that l listens on.
func (l *Listener) Port() int { return l.inner.Port() }

// HasRDMA reports whether l listens on more than TCP at the moment.
func (l *Listener) HasRDMA() bool { return l.inner.HasRDMA() }

// Accept returns a connection of the library, or else one of the TCP listener.
func (l *Listener) Accept() (*Conn, policy.Socket, error) {
	c, err := l.inner.Accept()
	if c.IsStream() {
		return newConn(c.Stream, nil), nil, nil
	}
	return nil, c.Socket, cause(err)
}

// SetDeadline sets the deadline of Accept.
func (l *Listener) SetDeadline(t time.Time) error { return cause(l.inner.SetDeadline(t)) }

// Close closes l, and interrupts Accept.
func (l *Listener) Close() error { return cause(l.inner.Close()) }
