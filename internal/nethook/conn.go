package nethook

import (
	"maps"
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rdmanet/rdmanet/rdmanet"
)

// A Conn is a connection of the library that stands behind a *net.TCPConn. Every error
// of its methods must pass through [Cause]. Its owner must close it.
type Conn struct {
	*rdmanet.Conn
	closed chan struct{} // closed when the first Close has returned
	first  atomic.Bool   // set by the first Close
}

// open holds the connections that are not closed yet, for CloseAll.
var open = struct {
	mu      sync.Mutex // guards conns
	conns   map[*Conn]struct{}
	exiting atomic.Bool
}{conns: map[*Conn]struct{}{}}

func newConn(inner *rdmanet.Conn) *Conn {
	c := &Conn{Conn: inner, closed: make(chan struct{})}
	open.mu.Lock()
	defer open.mu.Unlock()
	open.conns[c] = struct{}{}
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
	if c.first.Swap(true) {
		return net.ErrClosed
	}
	err := c.Conn.Close()
	open.mu.Lock()
	delete(open.conns, c)
	open.mu.Unlock()
	close(c.closed)
	return err
}

// CloseAll closes every connection, for a process that is about to exit. A program
// written for TCP relies on the kernel to do that, and to deliver what it has written.
func CloseAll() {
	open.exiting.Store(true)
	open.mu.Lock()
	conns := slices.Collect(maps.Keys(open.conns))
	open.mu.Unlock()
	for _, c := range conns {
		go c.Close() // nobody is left to hear of a failure
	}
	for _, c := range conns {
		<-c.closed
	}
}

// Cause prepares an error of a [Conn] for the program. Once CloseAll has begun, it
// blocks for ever on an error: the program believes that it has exited, and must not
// go on to report that its connections were closed.
func Cause(err error) error {
	if err == nil {
		return nil
	}
	if open.exiting.Load() {
		select {}
	}
	return cause(err)
}
