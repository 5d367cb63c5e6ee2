package policy

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"syscall"

	"go.uber.org/zap"

	"github.com/rdmanet/rdmanet/internal/engine"
)

// An enginePort is a listener of the engine. Where no TCP port chooses between them, several of
// the program's listeners use one if they have SO_REUSEPORT, which rdma_cm lacks. Servers set
// that option to open their new listener before they close the old one.
type enginePort struct {
	*engine.Listener
	key   portKey // in reusable.ports, or zero
	users int     // guarded by reusable.mu
}

type portKey struct {
	network string // with its IP version
	addr    netip.AddrPort
}

// reusable holds the ports of the listeners that have SO_REUSEPORT.
var reusable = struct {
	mu    sync.Mutex // guards ports, and is held while one of them is opened or closed
	ports map[portKey]*enginePort
}{ports: map[portKey]*enginePort{}}

// holdPort opens a port, or joins one that is open. The caller must release it.
func (lc ListenConfig) holdPort(t target, addr netip.AddrPort, opts SocketOptions) (p *enginePort, err error) {
	lc.TOS = cmp.Or(opts.TOS, lc.TOS)
	if opts.ReusePort && !lc.isGuarded(t) {
		p, err = lc.reusePort(t, addr)
	} else {
		p, err = lc.openPort(t, addr, opts.ReusePort || opts.Inherited)
	}
	if err != nil {
		return nil, OpError("listen", t.network, nil, net.TCPAddrFromAddrPort(addr), err)
	}
	return p, nil
}

func (lc *ListenConfig) reusePort(t target, addr netip.AddrPort) (*enginePort, error) {
	reusable.mu.Lock()
	defer reusable.mu.Unlock()
	p := reusable.ports[portKey{t.network, addr}]
	if p == nil {
		var err error
		p, err = lc.openPort(t, addr, false)
		if errors.Is(err, syscall.EADDRINUSE) {
			return nil, fmt.Errorf("%w: SO_REUSEPORT shares a port between processes only on auto", syscall.EADDRINUSE)
		}
		if err != nil {
			return nil, err
		}
		p.key = portKey{t.network, netip.AddrPortFrom(addr.Addr(), p.Addr().Port())}
		reusable.ports[p.key] = p
	}
	p.users++
	return p, nil
}

func (lc *ListenConfig) openPort(t target, addr netip.AddrPort, shared bool) (*enginePort, error) {
	cfg, err := lc.engineConfig()
	eng := t.engine()
	if err == nil && t.family == familyVerbs {
		eng, _, err = verbsEngine(lc.Device)
	}
	if err != nil {
		return nil, err
	}
	l, err := eng.Listen(addr, engine.ListenConfig{
		Backlog: lc.Backlog, V6Only: t.version == "6", Guarded: lc.isGuarded(t), Shared: shared,
		Persistent: t.besideTCP, Config: cfg,
	})
	if err != nil {
		return nil, err
	}
	lc.logger().Info("listening", zap.String("network", t.network), zap.Stringer("local", l.Addr()))
	statusServer.Hold()
	return &enginePort{Listener: l}, nil
}

func (p *enginePort) close() error {
	defer statusServer.Release()
	return p.Close()
}

// release closes p, unless another listener uses it.
func (p *enginePort) release() error {
	if p.key == (portKey{}) {
		return p.close()
	}
	reusable.mu.Lock()
	defer reusable.mu.Unlock()
	if p.users--; p.users > 0 {
		return nil
	}
	delete(reusable.ports, p.key)
	return p.close()
}
