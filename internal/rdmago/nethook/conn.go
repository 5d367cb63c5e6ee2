package nethook

import (
	"net"
	"net/netip"
	"sync/atomic"
	"time"

	"github.com/rdmanet/rdmanet/rdmanet"
)

// A Conn is a connection of the library that stands behind a *net.TCPConn. Every error
// of its methods must pass through [Cause]. Its owner must close it.
type Conn struct {
	*rdmanet.Conn
	closing atomic.Bool   // set by the first Close
	closed  chan struct{} // closed when that has returned

	rawReadFailed atomic.Bool // and the program has not read since
	onDrop        func()      // called by Close if that is so; nil if c was accepted
}

func newConn(inner *rdmanet.Conn, onDrop func()) *Conn {
	c := &Conn{Conn: inner, closed: make(chan struct{}), onDrop: onDrop}
	open.add(c)
	return c
}

// Addrs returns the two ends.
func (c *Conn) Addrs() (local, remote netip.AddrPort) {
	return c.LocalAddr().(*net.TCPAddr).AddrPort(), c.RemoteAddr().(*net.TCPAddr).AddrPort()
}

// Info returns the fields of [rdmanet.Info].
func (c *Conn) Info() (network, device string, rate int64) {
	info := rdmanet.InfoOf(c.Conn)
	return info.Network, info.Device, info.Rate
}

// SetKeepAliveConfig takes the fields of a net.KeepAliveConfig.
func (c *Conn) SetKeepAliveConfig(enable bool, idle, interval time.Duration, count int) error {
	return c.Conn.SetKeepAliveConfig(net.KeepAliveConfig{Enable: enable, Idle: idle, Interval: interval, Count: count})
}

// Close is [rdmanet.Conn.Close].
func (c *Conn) Close() error {
	if c.closing.Swap(true) {
		return net.ErrClosed
	}
	err := c.Conn.Close()
	open.remove(c)
	close(c.closed)
	if c.onDrop != nil && c.rawReadFailed.Load() {
		c.onDrop()
	}
	return err
}

// Cause prepares an error of a [Conn] for the program. If there is one and the process
// is exiting, it never returns.
func Cause(err error) error {
	if err == nil {
		return nil
	}
	open.blockIfExiting()
	return cause(err)
}
