// Package hca is the transport over RDMA devices: InfiniBand, RoCE and iWARP,
// through libibverbs and rdma_cm.
//
// Endpoints on one device share its protection domain, its pools and a few
// completion queues. One goroutine waits for the interrupts of each queue, and
// one for the device's failures. All of that exists while the device has an
// endpoint, and for two seconds more.
package hca

import (
	"context"
	"fmt"
	"net/netip"
	"syscall"

	"github.com/rdmanet/rdmanet/cm"
	"github.com/rdmanet/rdmanet/internal/fabric"
	"github.com/rdmanet/rdmanet/internal/verbs"
)

// Transport makes connections on this host's devices. Where none can be used,
// its errors say why and match [fabric.ErrUnavailable].
var Transport fabric.Transport = transport{}

// BesideTCP is Transport for a caller that uses the same port numbers in TCP. It
// keeps off iWARP devices, whose ports are TCP's: Dial fails with
// [fabric.ErrUnavailable] on such a route before it has sent a byte to the port,
// and Listen binds no TCP port.
var BesideTCP fabric.Transport = transport{skipIWARP: true}

type transport struct{ skipIWARP bool }

func (t transport) cmOptions(opts fabric.Options) cm.Options {
	return cm.Options{
		TOS:        opts.TOS,
		AckTimeout: opts.AckTimeout,
		SkipIWARP:  t.skipIWARP,
		V6Only:     opts.V6Only,
		Backlog:    opts.Backlog,
	}
}

func (t transport) Dial(ctx context.Context, local, remote netip.AddrPort, opts fabric.Options) (fabric.Endpoint, error) {
	local, remote, err := route(local, remote, t.skipIWARP)
	if err != nil {
		return nil, err
	}
	resolve := func(ctx context.Context) (*cm.ID, error) { return cm.Resolve(ctx, local, remote, t.cmOptions(opts)) }
	id, err := resolve(ctx)
	if err != nil {
		return nil, err
	}
	e, err := newEndpoint(id, opts)
	if err != nil {
		id.Close()
		return nil, err
	}
	e.dialer = true
	if local.Port() == 0 && e.device.IWARP() {
		e.resolveAgain = resolve
	}
	return e, nil
}

func (t transport) Listen(addr netip.AddrPort, opts fabric.Options) (fabric.Listener, error) {
	bound := addr
	if addr.Addr().IsLoopback() {
		bound, opts.V6Only = netip.AddrPortFrom(netip.IPv6Unspecified(), addr.Port()), false
	}
	l, err := cm.Listen(bound, t.cmOptions(opts))
	if err != nil {
		return nil, err
	}
	return &listener{l, netip.AddrPortFrom(addr.Addr(), l.Addr().Port()), opts}, nil
}

type listener struct {
	*cm.Listener
	addr netip.AddrPort
	opts fabric.Options
}

func (l *listener) Addr() netip.AddrPort { return l.addr }

func (l *listener) Next() (fabric.Request, error) {
	id, err := l.Listener.Next()
	if err != nil {
		return nil, err
	}
	return &request{ID: id, opts: l.opts}, nil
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
	if p, ok := verbs.IDOf(r.Handle()).Path(); ok && p.RoCE && p.MTU > p.PortMTU {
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
