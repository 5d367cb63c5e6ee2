package nethook

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"sync"
	"syscall"

	"go.uber.org/zap"

	"github.com/rdmanet/rdmanet/internal/autotcp"
	"github.com/rdmanet/rdmanet/rdmanet"
)

// A Mode says what a listener takes.
type Mode int

// The modes.
const (
	TCPAlone Mode = iota
	TCPAndRDMA
	RDMAAlone // or soft, or verbs
)

// ListenMode returns the mode of a listener on local.
func (h *Hooks) ListenMode(local netip.AddrPort) Mode {
	if h.network == networkTCP {
		return TCPAlone
	}
	// With only=10.1.0.0/16, a listener on a wildcard is also dialled by clients that use TCP.
	mixed := local.Addr().IsUnspecified() && !h.only.SelectsEveryHost(local.Port())
	needsTCPPort := h.network == networkSoft || h.network == networkVerbs
	switch {
	case !h.only.SelectsListen(local), mixed && needsTCPPort && !h.selectsThisHost(local.Port()):
		h.logger.Info("listening on TCP alone, since only= does not select the address", zap.Stringer("local", local))
		return TCPAlone
	case h.network == networkAuto, mixed && !needsTCPPort:
		return TCPAndRDMA
	}
	return RDMAAlone
}

// selectsThisHost reports whether port is selected on any address of this host.
func (h *Hooks) selectsThisHost(port uint16) bool {
	addrs, err := net.InterfaceAddrs()
	return err != nil || slices.ContainsFunc(addrs, func(addr net.Addr) bool {
		prefix, err := netip.ParsePrefix(addr.String())
		return err == nil && h.only.SelectsDial(netip.AddrPortFrom(prefix.Addr(), port))
	})
}

// A Listen describes a listener that package net has been asked for.
type Listen struct {
	Local   netip.AddrPort // with the port that TCP has or will have
	V6Only  bool
	Options SocketOptions

	// CanRetry says that the program wants any free port, and that the caller will
	// try another after ErrRetry.
	CanRetry bool
}

// ErrRetry says that RDMA's port of the same number as TCP's is in use.
var ErrRetry = errors.New("the port is in use on RDMA")

// An Acceptor is a listener of either package net, whose types differ.
type Acceptor interface {
	Accept() (Accepted, error)
	Close() error
}

// Accepted is a connection of an [Acceptor].
type Accepted interface {
	SetLinger(sec int) error
	Close() error
}

// ExplainSharedPort adds the likely cause to the error of a listener in the mode TCPAndRDMA
// that could have its port on either one, but not on both.
func (h *Hooks) ExplainSharedPort(err error) error {
	if h.network == networkAuto || !errors.Is(err, syscall.EADDRINUSE) { // auto does not use iWARP
		return err
	}
	return fmt.Errorf("%w: with a prefix in RDMANET's only=, a wildcard listener needs its port on both TCP and RDMA, "+
		"which iWARP devices do not allow; select the port instead, or listen on one address", syscall.EADDRINUSE)
}

// Listen listens on RDMA. It returns no listener and no error if "auto" must make do with TCP.
func (h *Hooks) Listen(l Listen) (*Listener, error) {
	auto := h.network == networkAuto
	if auto && l.Options.Confined {
		h.logger.Warn("listening on TCP alone, since the socket is bound to a device or has a mark", zap.Stringer("local", l.Local))
		return nil, nil
	}
	rdma, err := h.listenRDMA(l)
	switch {
	case err == nil:
		return newListener(rdma, h.logger), nil
	case l.CanRetry && errors.Is(err, syscall.EADDRINUSE):
		return nil, ErrRetry
	case !auto:
		return nil, cause(err)
	}
	h.logger.Warn("listening on TCP alone", zap.Stringer("local", l.Local), zap.Error(err))
	return nil, nil
}

// An rdmaListener is a listener of the library. Several of the program's listeners
// share one if they have SO_REUSEPORT, which rdma_cm lacks. Servers use that option
// to open their new listener before they close the old one.
type rdmaListener struct {
	*feeder
	key   shareKey
	users int // guarded by shared.mu
}

type shareKey struct {
	addr   netip.AddrPort
	v6Only bool
}

var shared = struct {
	mu        sync.Mutex // guards listeners, and is held while one is opened or closed
	listeners map[shareKey]*rdmaListener
}{listeners: map[shareKey]*rdmaListener{}}

func (h *Hooks) listenRDMA(l Listen) (*rdmaListener, error) {
	shared.mu.Lock()
	defer shared.mu.Unlock()
	if r := shared.listeners[shareKey{l.Local, l.V6Only}]; r != nil && l.Options.ReusePort {
		r.users++
		return r, nil
	}
	var version string
	if l.Local.Addr().Is4() {
		version = "4"
	} else if l.V6Only {
		version = "6"
	}
	var inner net.Listener
	var err error
	if h.network == networkAuto {
		inner, err = autotcp.ListenRDMA(version, l.Local)
	} else {
		inner, err = rdmanet.Listen(h.network+version, l.Local.String())
	}
	if err != nil {
		return nil, err
	}
	bound := netip.AddrPortFrom(l.Local.Addr(), inner.Addr().(*net.TCPAddr).AddrPort().Port())
	r := &rdmaListener{startFeeder(libraryListener{inner}), shareKey{bound, l.V6Only}, 1}
	if l.Options.ReusePort {
		shared.listeners[r.key] = r
	}
	return r, nil
}

// release closes r once it has no user left.
func (r *rdmaListener) release() error {
	shared.mu.Lock()
	defer shared.mu.Unlock()
	if r.users--; r.users > 0 {
		return nil
	}
	if shared.listeners[r.key] == r {
		delete(shared.listeners, r.key)
	}
	return r.close()
}

// libraryListener gives a listener of the library the shape of the program's.
type libraryListener struct{ net.Listener }

func (l libraryListener) Accept() (Accepted, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return conn.(*rdmanet.Conn), nil
}
