//go:build linux

package nethook

import (
	"net"
	"net/netip"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/rdmanet/rdmanet/internal/policy"
)

// A Conn is a connection of the library that stands behind a *net.TCPConn. Every error
// of its methods must pass through [Cause]. Its owner must close it.
type Conn struct {
	policy.Stream
	closing atomic.Bool   // set by the first Close
	closed  chan struct{} // closed when that has returned

	origin          origin
	raw             rawState
	hasOwnKeepAlive atomic.Bool // the program has set it on the socket
}

// An origin is the listener or the dialled address that a connection has come from.
type origin interface {
	logger() *zap.Logger

	// useTCPFromNowOn is called when a connection has turned out to need TCP. It matters only on "auto".
	useTCPFromNowOn(reason error)
}

func newConn(s policy.Stream, from origin, options *Change) *Conn {
	c := &Conn{Stream: s, closed: make(chan struct{}), origin: from}
	c.raw.controlling = make(chan struct{}, 1)
	options.applyTo(c)
	open.add(c)
	return c
}

// Addrs returns the two ends.
func (c *Conn) Addrs() (local, remote netip.AddrPort) {
	info := c.Stream.Info()
	return info.Local, info.Remote
}

// Info returns the fields of rdmanet.Info.
func (c *Conn) Info() (network, device string, rate int64) {
	info := c.Stream.Info()
	return c.Network, info.Device, info.Rate
}

// SetKeepAliveConfig takes the fields of a net.KeepAliveConfig.
func (c *Conn) SetKeepAliveConfig(enable bool, idle, interval time.Duration, count int) error {
	return c.Stream.SetKeepAliveConfig(net.KeepAliveConfig{Enable: enable, Idle: idle, Interval: interval, Count: count})
}

// SetKeepAliveIdle takes the KeepAlive of a net.Dialer or net.ListenConfig, which is not zero. A
// negative one leaves the socket as it is, and so turns off only the library's default.
func (c *Conn) SetKeepAliveIdle(idle time.Duration) {
	if idle > 0 || !c.hasOwnKeepAlive.Load() {
		_ = c.SetKeepAliveConfig(idle > 0, idle, -1, -1) // as package net does, this ignores an error
	}
}

// Close closes the stream, and waits as rdmanet.Conn's Close does.
func (c *Conn) Close() error {
	if c.closing.Swap(true) {
		return net.ErrClosed
	}
	err := c.Stream.Close()
	c.raw.close()
	open.remove(c)
	close(c.closed)
	return err
}

// Cause prepares the error of a [Conn]'s operation op for the program.
func Cause(op string, err error) error { return policy.Cause(op, UnlessExiting(err)) }

// UnlessExiting returns err. If there is one and the process is exiting, it never returns.
func UnlessExiting(err error) error {
	if err != nil {
		open.blockIfExiting()
	}
	return err
}
