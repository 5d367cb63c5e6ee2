// Package hca is the transport over RDMA devices: InfiniBand, RoCE and iWARP,
// through libibverbs and rdma_cm. It also gives out a [QueuePair], for a transport
// that connects without rdma_cm.
//
// Endpoints on one device share its protection domain, its pools and a few
// completion queues. One goroutine waits for the interrupts of each queue, and
// one for the device's failures. All of that exists while the device has an
// endpoint, and for two seconds more.
package hca

import (
	"context"
	"net/netip"

	"github.com/rdmanet/rdmanet/cm"
	"github.com/rdmanet/rdmanet/internal/transport/fabric"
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
		TOS:            opts.TOS,
		AckTimeout:     opts.AckTimeout,
		SkipIWARP:      t.skipIWARP,
		V6Only:         opts.V6Only,
		Backlog:        opts.Backlog,
		OutlastDevices: opts.ForRedials,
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
