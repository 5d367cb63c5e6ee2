package sim

import (
	"cmp"
	"context"
	"net"
	"net/netip"
	"slices"
	"syscall"

	"github.com/rdmanet/rdmanet/internal/transport/fabric"
)

// Dial implements fabric.Transport. A local address other than Host stands for
// another host.
func (n *Network) Dial(_ context.Context, local, remote netip.AddrPort, opts fabric.Options) (fabric.Endpoint, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if remote.Addr().IsLoopback() {
		remote = netip.AddrPortFrom(Host, remote.Port())
	}
	return n.open(netip.AddrPortFrom(cmp.Or(local.Addr(), Host), n.port(local.Port())), remote, opts, nil)
}

func (n *Network) port(want uint16) uint16 {
	for want == 0 {
		if n.lastPort++; n.listeners[n.lastPort] == nil {
			want = n.lastPort
		}
	}
	return want
}

// Listen implements fabric.Transport. A port has one listener, whatever its address.
func (n *Network) Listen(addr netip.AddrPort, opts fabric.Options) (fabric.Listener, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	port := n.port(addr.Port())
	if n.listeners[port] != nil {
		return nil, syscall.EADDRINUSE
	}
	l := &listener{n, netip.AddrPortFrom(addr.Addr(), port), opts, make(chan *request, opts.Backlog), nil}
	n.listeners[port] = l
	return l, nil
}

type listener struct {
	net      *Network
	addr     netip.AddrPort
	opts     fabric.Options
	requests chan *request // sent to and closed under Network.mu
	err      error         // why, set before that
}

func (l *listener) Addr() netip.AddrPort { return l.addr }

func (l *listener) Next() (fabric.Request, error) {
	if r, ok := <-l.requests; ok {
		return r, nil
	}
	return nil, l.err
}

func (l *listener) Close() error {
	l.net.mu.Lock()
	defer l.net.mu.Unlock()
	l.end(net.ErrClosed)
	return nil
}

func (l *listener) end(err error) {
	if l.err != nil {
		return
	}
	l.err = err
	delete(l.net.listeners, l.addr.Port())
	close(l.requests)
	for r := range l.requests {
		r.answer(nil, &fabric.RejectedError{})
	}
}

// FailListener ends the listener on that port with err, as the removal of its device would.
func (n *Network) FailListener(port uint16, err error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.listeners[port].end(err)
}

type request struct {
	dialer   *endpoint
	opts     fabric.Options // the listener's
	data     []byte
	answered chan struct{} // closed once reply and err are set
	reply    []byte
	err      error
}

// padded returns private data as InfiniBand delivers it.
func (n *Network) padded(data []byte) []byte {
	if len(data) > fabric.MaxPrivateData {
		_ = n.violate("%d bytes of private data", len(data))
	}
	return append(slices.Clone(data), make([]byte, fabric.MaxPrivateData)...)[:fabric.MaxPrivateData]
}

func (r *request) Data() []byte   { return r.data }
func (r *request) SameHost() bool { return r.dialer.info.Local.Addr() == Host }

func (r *request) Addrs() (local, remote netip.AddrPort) {
	return r.dialer.info.Remote, r.dialer.info.Local
}

func (r *request) Open() (fabric.Endpoint, error) {
	n := r.dialer.net
	n.mu.Lock()
	defer n.mu.Unlock()
	local, remote := r.Addrs()
	return n.open(local, remote, r.opts, r)
}

func (r *request) Reject(data []byte) {
	n := r.dialer.net
	n.mu.Lock()
	defer n.mu.Unlock()
	r.answer(nil, &fabric.RejectedError{Data: n.padded(data)})
}

// answer ends the dialer's wait, unless it has ended.
func (r *request) answer(reply []byte, err error) {
	if r.reply == nil && r.err == nil {
		r.reply, r.err = reply, err
		close(r.answered)
	}
}

func (e *endpoint) Handshake(ctx context.Context, data []byte, down func(error)) ([]byte, error) {
	n := e.net
	n.mu.Lock()
	defer n.mu.Unlock()
	if err := n.fault(CallHandshake); err != nil {
		return nil, err
	}
	e.down = down
	if r := e.request; r != nil {
		if r.dialer.broken {
			return nil, syscall.ECONNABORTED
		}
		e.peer, r.dialer.peer = r.dialer, e
		r.answer(n.padded(data), nil)
		return nil, nil
	}

	l := n.listeners[e.info.Remote.Port()]
	if !n.cut && (l == nil || len(l.requests) == cap(l.requests)) {
		return nil, syscall.ECONNREFUSED
	}
	r := &request{dialer: e, data: n.padded(data), answered: make(chan struct{})}
	if !n.cut {
		r.opts = l.opts
		l.requests <- r
	} else if n.cfg.Retries > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, n.cfg.Retries, errUnanswered)
		defer cancel()
	}
	n.unlocked(func() {
		select {
		case <-r.answered:
		case <-ctx.Done():
		}
	})
	r.answer(nil, cmp.Or(context.Cause(ctx), context.Canceled))
	return r.reply, r.err
}
