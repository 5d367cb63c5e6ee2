package policy

import (
	"context"
	"net"
	"net/netip"
	"time"
)

// SocketOptions says what a program has done to its TCP socket.
type SocketOptions struct {
	ReusePort bool  // SO_REUSEPORT
	Inherited bool  // the socket comes from a file, so others may have it too
	TOS       uint8 // IP_TOS or IPV6_TCLASS, or zero
	NeedsTCP  error // names an option that RDMA would not obey, or is nil
}

// A TCPSide opens the TCP listener that stands beside an RDMA one. It calls beforeBind
// once, when the socket's options are known and no client can connect to it yet, and gives
// up with any error of that call.
type TCPSide func(beforeBind func(SocketOptions) error) (TCPListener, error)

// A TCPListener is a listener of either package net. Its errors reach the caller of a
// [Listener] as they are.
type TCPListener interface {
	Accept() Accepted
	AddrPort() netip.AddrPort
	SetDeadline(time.Time) error
	Close() error
}

// listenAuto listens with a TCP socket of package net, and on RDMA too if it can.
func (lc *ListenConfig) listenAuto(ctx context.Context, t target, addr netip.AddrPort) (Acceptor, error) {
	l, tcp, err := lc.listenBeside(ctx, t, addr, func(beforeBind func(SocketOptions) error) (TCPListener, error) {
		if err := beforeBind(SocketOptions{ReusePort: lc.ReusePort}); err != nil {
			return nil, err
		}
		tcp, err := lc.listenTCP(ctx, t.tcp(), t.hostport)
		if err != nil {
			return nil, err
		}
		return netListener{tcp.(*net.TCPListener)}, nil
	})
	switch {
	case err != nil:
		return nil, err
	case l == nil:
		return SocketListener{tcp.(netListener).TCPListener}, nil
	}
	return l, nil
}

// A netListener is a [TCPListener] of package net.
type netListener struct{ *net.TCPListener }

func (l netListener) Accept() Accepted {
	c, err := l.TCPListener.Accept()
	if err != nil {
		return Accepted{Err: err}
	}
	return Accepted{Conn: c, Local: addrPortOf(c.LocalAddr()), Remote: addrPortOf(c.RemoteAddr())}
}

func (l netListener) AddrPort() netip.AddrPort { return addrPortOf(l.Addr()) }

// addrPortOf returns an invalid address if package net has none, as after some failures.
func addrPortOf(addr net.Addr) netip.AddrPort {
	tcp, _ := addr.(*net.TCPAddr)
	return tcp.AddrPort()
}
