package nethook

import (
	"net"
	"net/netip"
	"sync/atomic"
	"time"

	"github.com/rdmanet/rdmanet/internal/policy"
)

// A Conn is a connection of the library that stands behind a *net.TCPConn. Every error
// of its methods must pass through [Cause]. Its owner must close it.
type Conn struct {
	policy.Stream
	closing atomic.Bool   // set by the first Close
	closed  chan struct{} // closed when that has returned

	rawReadFailed atomic.Bool // and the program has not read since
	onDrop        func()      // called by Close if that is so; nil if c was accepted
}

func newConn(s policy.Stream, onDrop func()) *Conn {
	c := &Conn{Stream: s, closed: make(chan struct{}), onDrop: onDrop}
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

// Close closes the stream, and waits as rdmanet.Conn's Close does.
func (c *Conn) Close() error {
	if c.closing.Swap(true) {
		return net.ErrClosed
	}
	err := c.Stream.Close()
	open.remove(c)
	close(c.closed)
	if c.onDrop != nil && c.rawReadFailed.Load() {
		c.onDrop()
	}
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
