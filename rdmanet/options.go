package rdmanet

import (
	"net"
	"time"
)

// This file gives Conn the socket options that programs look for on [*net.TCPConn].

// SetNoDelay changes nothing, and fails only if c is closed. Whatever its argument, no
// write is held back.
func (c *Conn) SetNoDelay(bool) error { return c.wrap("set", c.s.CheckOpen()) }

// SetKeepAlive turns the probes of an idle connection on or off. Connections that share
// a trunk share its probes, which follow the one that would find a silent peer first.
func (c *Conn) SetKeepAlive(keepalive bool) error { return c.wrap("set", c.s.SetKeepAlive(keepalive)) }

// SetKeepAlivePeriod sets how long the connection is idle before it probes the peer,
// rounded up to whole seconds. Zero means 15 seconds, and a negative value changes nothing.
func (c *Conn) SetKeepAlivePeriod(d time.Duration) error {
	return c.wrap("set", c.s.SetKeepAlivePeriod(d))
}

// SetKeepAliveConfig configures the probes, with the defaults of [net.KeepAliveConfig].
// A device repeats a probe by itself, so on a card the connection sends one and waits
// for Count times Interval, and for at least ten times [Config.AckTimeout]. An InfiniBand
// or RoCE device gives up sooner, after its own seven tries. [Config.OutageTimeout] starts then.
func (c *Conn) SetKeepAliveConfig(config net.KeepAliveConfig) error {
	return c.wrap("set", c.s.SetKeepAliveConfig(config))
}

// SetReadBuffer sets how many bytes the peer can write before this end reads any. The
// value is kept between 256 KiB and 8 MiB. As on Linux, up to twice as many may be
// held. They lie on Go's heap, and are not pinned.
func (c *Conn) SetReadBuffer(bytes int) error { return c.wrap("set", c.s.SetReadBuffer(bytes)) }

// SetWriteBuffer changes nothing, and fails only if c is closed. Written bytes wait in
// the peer's memory and not in this end's, so the peer's [Conn.SetReadBuffer] decides
// how many can be written without blocking.
func (c *Conn) SetWriteBuffer(int) error { return c.wrap("set", c.s.CheckOpen()) }
