package rdmanet

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/netip"
	"runtime"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/rdmanet/rdmanet/internal/deadline"
	"github.com/rdmanet/rdmanet/internal/engine"
)

// Listen listens on address on the named network, as [net.Listen] does. On
// "rdma", "verbs" and "soft", Accept returns a [*Conn]. The listener has the
// method SetDeadline of [*net.TCPListener].
func Listen(network, address string) (net.Listener, error) {
	var lc ListenConfig
	return lc.Listen(context.Background(), network, address)
}

// A ListenConfig holds options for listening. The zero value works.
type ListenConfig struct {
	// Backlog is how many connections may wait for Accept before more are
	// refused. Each pins as much memory as an idle connection. Zero means 1024, and
	// the most is 65536. It does not apply to TCP.
	Backlog int

	Config
}

// Listen listens on address on the named network. ctx bounds only name resolution.
func (lc *ListenConfig) Listen(ctx context.Context, network, address string) (net.Listener, error) {
	config := *lc
	t, err := parseTarget(network, address, "")
	if err = cmp.Or(config.applyEnvironment(), err); err != nil {
		return nil, opError("listen", t.network, nil, nil, err)
	}
	return config.listen(ctx, t)
}

func (lc *ListenConfig) listen(ctx context.Context, t target) (net.Listener, error) {
	switch {
	case lc.Backlog < 0 || lc.Backlog > engine.MaxBacklog:
		err := fmt.Errorf("ListenConfig.Backlog is %d, not between 0 and %d", lc.Backlog, engine.MaxBacklog)
		return nil, opError("listen", t.network, nil, nil, err)
	case t.engine() == nil:
		return lc.netConfig().Listen(ctx, t.network, t.hostport)
	case t.family == familyAuto && !lc.RemoteMemory:
		return lc.listenAuto(ctx, t)
	}
	addr, err := t.listenAddr(ctx)
	if err != nil {
		return nil, opError("listen", t.network, nil, nil, err)
	}
	l, err := lc.listenEngine(t, addr)
	if err != nil {
		return nil, err
	}
	return closeWhenDropped(l), nil
}

// A deadlineListener is what every listener of this package's networks is.
type deadlineListener interface {
	net.Listener
	SetDeadline(time.Time) error
}

// A listenerHandle is the application's reference to a listener. The listener's own
// goroutines do not refer to it, so the collector can tell when it has been dropped.
type listenerHandle struct {
	l       deadlineListener
	cleanup runtime.Cleanup
}

// closeWhenDropped returns a handle that closes l once nothing refers to it, as
// happens to a socket.
func closeWhenDropped(l deadlineListener) net.Listener {
	h := &listenerHandle{l: l}
	h.cleanup = runtime.AddCleanup(h, func(l deadlineListener) { go l.Close() }, l) // cleanups must not block
	return h
}

func (h *listenerHandle) Accept() (net.Conn, error) {
	defer runtime.KeepAlive(h)
	return h.l.Accept()
}

func (h *listenerHandle) Close() error {
	defer runtime.KeepAlive(h)
	h.cleanup.Stop()
	return h.l.Close()
}

func (h *listenerHandle) SetDeadline(t time.Time) error {
	defer runtime.KeepAlive(h)
	return h.l.SetDeadline(t)
}

func (h *listenerHandle) Addr() net.Addr { return h.l.Addr() }

func (lc *ListenConfig) netConfig() *net.ListenConfig {
	return &net.ListenConfig{KeepAlive: lc.KeepAlive}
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

func (lc *ListenConfig) listenEngine(t target, addr netip.AddrPort) (*listener, error) {
	var inner *engine.Listener
	cfg, err := lc.engineConfig()
	eng := t.engine()
	if err == nil && t.family == familyVerbs {
		eng, _, err = verbsEngine(lc.Device)
	}
	if err == nil {
		inner, err = eng.Listen(addr, engine.ListenConfig{Backlog: lc.Backlog, V6Only: t.version == "6", Config: cfg})
	}
	if err != nil {
		return nil, opError("listen", t.network, nil, net.TCPAddrFromAddrPort(addr), err)
	}
	lc.logger().Info("listening", zap.String("network", t.network), zap.Stringer("local", inner.Addr()))
	return &listener{inner, t, net.TCPAddrFromAddrPort(inner.Addr()), lc.logger(), deadline.NewAccept()}, nil
}

type listener struct {
	inner    *engine.Listener
	target   target
	addr     *net.TCPAddr
	log      *zap.Logger
	deadline *deadline.Accept
}

func (l *listener) Accept() (net.Conn, error) {
	var c *engine.Conn
	passed, err := l.deadline.Begin()
	if err == nil {
		c, err = l.inner.AcceptUntil(passed)
	}
	if err != nil {
		return nil, opError("accept", l.target.network, nil, l.addr, err)
	}
	return newConn(c, l.target, l.log, "accepted"), nil
}

func (l *listener) SetDeadline(t time.Time) error {
	if err := l.deadline.Set(t); err != nil {
		return opError("set", l.target.network, nil, l.addr, err)
	}
	return nil
}

func (l *listener) Close() error {
	l.deadline.Close()
	if err := l.inner.Close(); err != nil {
		return opError("close", l.target.network, nil, l.addr, err)
	}
	return nil
}

func (l *listener) Addr() net.Addr { return l.addr }
