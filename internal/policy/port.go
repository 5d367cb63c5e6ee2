package policy

import (
	"net"
	"net/netip"
	"sync"

	"go.uber.org/zap"

	"github.com/rdmanet/rdmanet/internal/engine"
)

// An enginePort is a listener of the engine. Several of the program's listeners
// share one if they have SO_REUSEPORT, which rdma_cm lacks. Servers use that option
// to open their new listener before they close the old one.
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

// holdPort opens a port, or with reuse joins one that is open. The caller must release it.
func (lc *ListenConfig) holdPort(t target, addr netip.AddrPort, reuse bool) (p *enginePort, err error) {
	if reuse {
		p, err = lc.sharePort(t, addr)
	} else {
		p, err = lc.openPort(t, addr)
	}
	if err != nil {
		return nil, OpError("listen", t.network, nil, net.TCPAddrFromAddrPort(addr), err)
	}
	return p, nil
}

func (lc *ListenConfig) sharePort(t target, addr netip.AddrPort) (*enginePort, error) {
	reusable.mu.Lock()
	defer reusable.mu.Unlock()
	p := reusable.ports[portKey{t.network, addr}]
	if p == nil {
		var err error
		if p, err = lc.openPort(t, addr); err != nil {
			return nil, err
		}
		p.key = portKey{t.network, netip.AddrPortFrom(addr.Addr(), p.Addr().Port())}
		reusable.ports[p.key] = p
	}
	p.users++
	return p, nil
}

func (lc *ListenConfig) openPort(t target, addr netip.AddrPort) (*enginePort, error) {
	cfg, err := lc.engineConfig()
	eng := t.engine()
	if err == nil && t.family == familyVerbs {
		eng, _, err = verbsEngine(lc.Device)
	}
	if err != nil {
		return nil, err
	}
	l, err := eng.Listen(addr, engine.ListenConfig{
		Backlog: lc.Backlog, V6Only: t.version == "6", Guarded: lc.isGuarded(t), Persistent: t.besideTCP, Config: cfg,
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
