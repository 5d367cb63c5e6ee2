package policy

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/rdmanet/rdmanet/internal/engine"
	"github.com/rdmanet/rdmanet/internal/os/sockets"
)

// A ListenConfig has the fields of rdmanet.ListenConfig, which describes them.
type ListenConfig struct {
	Backlog   int
	ReusePort bool
	Config
}

// An Acceptor is a [*Listener] or a [SocketListener].
type Acceptor interface {
	Accept() (Conn, error)
	Addr() net.Addr
	Close() error
}

// A SocketListener is a listener of package net.
type SocketListener struct{ net.Listener }

// Accept returns the next socket.
func (l SocketListener) Accept() (Conn, error) {
	conn, err := l.Listener.Accept()
	return Conn{Socket: conn}, err
}

// Listen listens on address on the named network. ctx bounds only name resolution.
func (lc ListenConfig) Listen(ctx context.Context, network, address string) (Acceptor, error) {
	t, err := lc.prepare(network, address)
	if err != nil {
		return nil, err
	}
	if t.engine() == nil {
		l, err := lc.listenTCP(ctx, t.network, t.hostport)
		if err != nil {
			return nil, err
		}
		return SocketListener{l}, nil
	}
	addr, err := t.listenAddr(ctx)
	if err != nil {
		return nil, OpError("listen", t.network, nil, nil, err)
	}
	if lc.isGuarded(t) {
		return lc.listenAuto(ctx, t, addr)
	}
	l, err := lc.listenEngine(t, addr, SocketOptions{ReusePort: lc.ReusePort})
	if err != nil {
		return nil, err
	}
	return l, nil
}

// isGuarded reports whether a listener on t serves only the clients that its TCP port admits.
func (lc *ListenConfig) isGuarded(t target) bool { return t.family == familyAuto && !lc.RemoteMemory }

// ListenAlone listens on a network of the engine, with no TCP beside it.
func (lc ListenConfig) ListenAlone(network string, addr netip.AddrPort, opts SocketOptions) (*Listener, error) {
	t, err := lc.prepare(network, addr.String())
	if err != nil {
		return nil, err
	}
	return lc.listenEngine(t, addr, opts)
}

// prepare completes and checks lc, and reads the arguments of a listen.
func (lc *ListenConfig) prepare(network, address string) (target, error) {
	t, err := parseTarget(network, address, "")
	err = cmp.Or(lc.applyEnvironment(), err)
	if err == nil && (lc.Backlog < 0 || lc.Backlog > engine.MaxBacklog) {
		err = fmt.Errorf("ListenConfig.Backlog is %d, not between 0 and %d", lc.Backlog, engine.MaxBacklog)
	}
	if err != nil {
		return t, OpError("listen", t.network, nil, nil, err)
	}
	return t, nil
}

func (lc *ListenConfig) listenTCP(ctx context.Context, network, address string) (net.Listener, error) {
	config := net.ListenConfig{KeepAlive: lc.KeepAlive}
	if lc.ReusePort {
		config.Control = sockets.SetReusePort
	}
	return config.Listen(sockets.PlainTCP(ctx), network, address)
}

// listenAddr chooses the address that package net would: of a name's, the
// first IPv4 one, and for a wildcard both families unless the network has one.
func (t target) listenAddr(ctx context.Context) (netip.AddrPort, error) {
	ips, port, err := t.resolve(ctx, net.DefaultResolver)
	ip := netip.IPv6Unspecified()
	if t.version == "4" {
		ip = netip.IPv4Unspecified()
	}
	if len(ips) > 0 && !ips[0].IsUnspecified() {
		ip = ips[max(0, slices.IndexFunc(ips, netip.Addr.Is4))]
	}
	return netip.AddrPortFrom(ip, port), err
}

func (lc *ListenConfig) listenEngine(t target, addr netip.AddrPort, opts SocketOptions) (*Listener, error) {
	port, err := lc.holdPort(t, addr, opts)
	if err != nil {
		return nil, err
	}
	return newListener(t, net.TCPAddrFromAddrPort(port.Addr()), port, lc.logger()), nil
}
