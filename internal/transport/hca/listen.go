package hca

import (
	"fmt"
	"net"
	"net/netip"
	"sync"
	"syscall"

	"github.com/rdmanet/rdmanet/cm"
	"github.com/rdmanet/rdmanet/internal/os/ibverbs"
	"github.com/rdmanet/rdmanet/internal/transport/fabric"
)

// A listener takes the requests for one address from the bindings of its port.
type listener struct {
	// These are fixed once Listen has returned.
	transport  transport
	addr       netip.AddrPort
	opts       fabric.Options
	loopbackOf func(data []byte) netip.Addr // as for ListenShared, or nil

	bindings []*binding // ports.binding guards it

	mu      sync.Mutex // guards the rest
	changed sync.Cond
	waiting []*cm.ID // requests, oldest first
	err     error    // why no more can come
}

func (l *listener) Addr() netip.AddrPort { return l.addr }

func (l *listener) cmOptions() cm.Options { return l.transport.cmOptions(l.opts) }

// accepts reports whether a connection to ip is for l.
func (l *listener) accepts(ip netip.Addr) bool {
	return fabric.Accepts(l.addr.Addr(), l.opts.V6Only, ip)
}

func (l *listener) Next() (fabric.Request, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for l.err == nil && len(l.waiting) == 0 {
		l.changed.Wait()
	}
	if l.err != nil {
		return nil, l.err
	}
	id := l.waiting[0]
	l.waiting[0], l.waiting = nil, l.waiting[1:]
	return &request{ID: id, opts: l.opts}, nil
}

// offer queues a request if there is room.
func (l *listener) offer(id *cm.ID) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.err != nil || l.opts.Backlog > 0 && len(l.waiting) >= l.opts.Backlog {
		return false
	}
	l.waiting = append(l.waiting, id)
	l.changed.Signal()
	return true
}

func (l *listener) Close() error {
	ports.binding.Lock()
	l.unbind()
	ports.binding.Unlock()
	l.fail(net.ErrClosed)
	return nil
}

// fail makes Next return err, and refuses the requests that wait for it.
func (l *listener) fail(err error) {
	l.mu.Lock()
	waiting := l.waiting
	if l.waiting = nil; l.err != net.ErrClosed { //nolint:errorlint // Close sets exactly this
		l.err = err
	}
	l.changed.Broadcast()
	l.mu.Unlock()
	for _, id := range waiting {
		refuse(id)
	}
}

func refuse(id *cm.ID) {
	id.Reject(nil)
	id.Close()
}

type request struct {
	*cm.ID
	opts   fabric.Options
	opened bool // the ID is an endpoint's
}

func (r *request) Data() []byte { return r.Peer().Data }

func (r *request) Open() (fabric.Endpoint, error) {
	// On RoCE the dialer sets the MTU from its own link, and the kernel takes it
	// unchecked. The first long message would then end the connection.
	if p, ok := ibverbs.IDOf(r.Handle()).Path(); ok && p.RoCE && p.MTU > p.PortMTU {
		return nil, fabric.Failure(syscall.EMSGSIZE, fmt.Sprintf("the dialer's RoCE MTU is %d, and this port's %d", p.MTU, p.PortMTU))
	}
	e, err := newEndpoint(r.ID, r.opts)
	if err != nil {
		return nil, err
	}
	r.opened = true
	e.agreeReadDepth(r.Peer().ReadDepth)
	return e, nil
}

func (r *request) Reject(data []byte) {
	r.ID.Reject(data)
	if !r.opened {
		r.Close()
	}
}
