package policy

import (
	"io"
	"net"
	"net/netip"
	"time"

	"go.uber.org/zap"

	"github.com/rdmanet/rdmanet/internal/engine"
)

// A Conn is the result of a dial or an accept. One of its fields is set, and the caller
// owns that.
type Conn struct {
	Stream Stream
	Socket Socket
}

// IsStream reports whether c is a connection of the engine.
func (c Conn) IsStream() bool { return c.Stream.Conn != nil }

// Reset ends a connection that the application never got, as the kernel does when a
// listener closes. c is a stream or a TCP socket.
func (c Conn) Reset() {
	var conn io.Closer = c.Socket
	if c.IsStream() {
		conn = c.Stream
	}
	_ = conn.(interface{ SetLinger(sec int) error }).SetLinger(0) // fails only once closed
	_ = conn.Close()
}

// A Socket is a net.Conn of package net, unless it came from [Dialer.DialTCP] or a
// [TCPSide], which may use a type of their own.
type Socket interface{ Close() error }

// A Stream is a connection of the engine. Its errors are bare causes.
type Stream struct {
	*engine.Conn
	Network string // "rdma", "verbs" or "soft"
}

// newStream wraps c, and logs the event that made it.
func newStream(c *engine.Conn, f family, log *zap.Logger, event string) Conn {
	s := Stream{c, f.carrier()}
	if entry := log.Check(zap.InfoLevel, event); entry != nil {
		local, remote := s.Addrs()
		entry.Write(zap.String("network", s.Network), zap.String("device", c.Info().Device),
			zap.Stringer("local", local), zap.Stringer("remote", remote),
			zap.Uint64("trunk", c.TrunkID()), zap.Uint32("stream", c.StreamID()))
	}
	return Conn{Stream: s}
}

// Addrs returns the two ends. It makes them in one allocation, which does not refer to s.
func (s Stream) Addrs() (local, remote *net.TCPAddr) {
	info, ends := s.Info(), new([2]tcpAddr)
	return ends[0].set(info.Local), ends[1].set(info.Remote)
}

// A tcpAddr is a net.TCPAddr with the memory for its IP.
type tcpAddr struct {
	net.TCPAddr
	ip [net.IPv6len]byte
}

func (a *tcpAddr) set(to netip.AddrPort) *net.TCPAddr {
	ip := to.Addr()
	a.ip = ip.As16() // which has an IPv4 address in its last bytes
	a.TCPAddr = net.TCPAddr{IP: a.ip[net.IPv6len-ip.BitLen()/8:], Port: int(to.Port()), Zone: ip.Zone()}
	return &a.TCPAddr
}

// SetDeadline is net.Conn's.
func (s Stream) SetDeadline(t time.Time) error {
	if err := s.SetReadDeadline(t); err != nil {
		return err
	}
	return s.SetWriteDeadline(t)
}

// SetLinger takes seconds, as that of a *net.TCPConn does.
func (s Stream) SetLinger(sec int) error {
	const most = 1 << 30 // seconds that fit in a Duration
	return s.Conn.SetLinger(time.Duration(max(-1, min(sec, most))) * time.Second)
}
