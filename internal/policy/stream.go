package policy

import (
	"context"
	"net"
	"net/netip"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/rdmanet/rdmanet/internal/engine"
)

// A Stream is a connection of the engine. Its errors are bare causes. Its owner must end
// it with Close, Shutdown or Abandon.
type Stream struct {
	*engine.Conn
	Network string // "rdma", "verbs" or "soft"
	state   *streamState
}

// A streamState is the one allocation that this package makes for a stream. It does not
// refer to the stream, so a program that keeps an address keeps nothing else.
type streamState struct {
	local, remote tcpAddr
	ended         atomic.Bool // and no longer holds statusServer
}

// A tcpAddr is a net.TCPAddr with the memory for its IP.
type tcpAddr struct {
	net.TCPAddr
	ip [net.IPv6len]byte
}

func (a *tcpAddr) set(to netip.AddrPort) {
	ip := to.Addr()
	a.ip = ip.As16() // which has an IPv4 address in its last bytes
	a.TCPAddr = net.TCPAddr{IP: a.ip[net.IPv6len-ip.BitLen()/8:], Port: int(to.Port()), Zone: ip.Zone()}
}

// newStream wraps c, and logs the event that made it.
func newStream(c *engine.Conn, f family, log *zap.Logger, event string) Conn {
	s, info := Stream{c, f.carrier(), new(streamState)}, c.Info()
	s.state.local.set(info.Local)
	s.state.remote.set(info.Remote)
	statusServer.Hold()
	if entry := log.Check(zap.InfoLevel, event); entry != nil {
		entry.Write(zap.String("network", s.Network), zap.String("device", info.Device),
			zap.Stringer("local", s.LocalAddr()), zap.Stringer("remote", s.RemoteAddr()),
			zap.Uint64("trunk", c.TrunkID()), zap.Uint32("stream", c.StreamID()))
	}
	return Conn{Stream: s}
}

// LocalAddr returns this end's address, a *net.TCPAddr.
func (s Stream) LocalAddr() net.Addr { return &s.state.local.TCPAddr }

// RemoteAddr returns the peer's address, a *net.TCPAddr.
func (s Stream) RemoteAddr() net.Addr { return &s.state.remote.TCPAddr }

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

// Close is the engine's.
func (s Stream) Close() error {
	defer s.noteEnd()
	return s.Conn.Close()
}

// Shutdown is the engine's.
func (s Stream) Shutdown(ctx context.Context) error {
	defer s.noteEnd()
	return s.Conn.Shutdown(ctx)
}

// Abandon is the engine's.
func (s Stream) Abandon() {
	s.Conn.Abandon()
	s.noteEnd()
}

func (s Stream) noteEnd() {
	hadEnded := s.state.ended.Swap(true)
	if !hadEnded {
		statusServer.Release()
	}
}
