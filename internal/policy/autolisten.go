package policy

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"syscall"
	"time"

	"go.uber.org/zap"

	"github.com/rdmanet/rdmanet/internal/transport/hca"
)

// This file opens RDMA and TCP under one port number, in the right order.

// portTries is how many of TCP's free ports are tried for one that RDMA has free too.
const portTries = 8

// refusalsSettle is how long after RDMA a listener opens TCP. A dial that RDMA has
// just refused tries TCP within that time, and is refused there too.
const refusalsSettle = 20 * time.Millisecond

// ListenBeside listens on addr both on the named network and, through openTCP, on TCP.
// The Listener owns the TCPListener. It is nil if the network is "auto" and will never have
// more than TCP. Any other network needs both.
func (lc ListenConfig) ListenBeside(ctx context.Context, network string, addr netip.AddrPort, openTCP TCPSide) (*Listener, TCPListener, error) {
	t, err := lc.prepare(network, addr.String())
	if err != nil {
		return nil, nil, err
	}
	return lc.listenBeside(ctx, t, addr, openTCP)
}

// Inherit listens on "auto" beside a TCP listener that the program has made from a file. The
// result is as for ListenBeside. network has the IP version.
func (lc ListenConfig) Inherit(network string, tcp TCPListener, opts SocketOptions) (*Listener, error) {
	addr := tcp.AddrPort()
	addr = netip.AddrPortFrom(addr.Addr().Unmap(), addr.Port())
	t, err := lc.prepare(network, addr.String())
	if err != nil {
		return nil, err
	}
	opts.Inherited = true
	return lc.join(t, lc.listenRDMASide(t, addr, opts), tcp), nil
}

func (lc *ListenConfig) listenBeside(ctx context.Context, t target, addr netip.AddrPort, openTCP TCPSide) (*Listener, TCPListener, error) {
	// If TCP's address is taken, RDMA must not listen even for a moment, or it would take
	// the clients of the server that has it, and reset them.
	if addr.Port() != 0 && tcpPortIsFree(ctx, t.tcp(), addr) {
		return lc.listenRDMAFirst(t, addr, openTCP)
	}
	return lc.listenTCPFirst(t, addr, openTCP)
}

// listenRDMAFirst is for a port that clients may be dialling already, as when a
// server restarts. One that found only TCP open would stay on TCP.
func (lc *ListenConfig) listenRDMAFirst(t target, addr netip.AddrPort, openTCP TCPSide) (*Listener, TCPListener, error) {
	var rdma rdmaSide
	tcp, err := openTCP(func(opts SocketOptions) error {
		rdma = lc.listenRDMASide(t, addr, opts)
		switch {
		case rdma.err == nil:
			time.Sleep(refusalsSettle)
		case t.family != familyAuto:
			return rdma.err
		}
		return nil
	})
	if err != nil {
		if rdma.port != nil {
			_ = rdma.port.release() // err is the one to report
			err = explainSharedPort(t, err)
		}
		return nil, nil, err
	}
	return lc.join(t, rdma, tcp), tcp, nil
}

// listenTCPFirst lets TCP choose the port, or decide whether the program may have it.
func (lc *ListenConfig) listenTCPFirst(t target, addr netip.AddrPort, openTCP TCPSide) (*Listener, TCPListener, error) {
	for try := 1; ; try++ {
		var opts SocketOptions
		tcp, err := openTCP(func(o SocketOptions) error {
			opts = o
			return nil
		})
		if err != nil {
			return nil, nil, err
		}
		rdma := lc.listenRDMASide(t, netip.AddrPortFrom(addr.Addr(), tcp.AddrPort().Port()), opts)
		err = rdma.err
		retry := errors.Is(err, syscall.EADDRINUSE) && addr.Port() == 0 && try < portTries
		if err == nil || t.family == familyAuto && !retry {
			return lc.join(t, rdma, tcp), tcp, nil
		}
		_ = tcp.Close() // it has had no connection
		switch {
		case try == portTries:
			return nil, nil, explainSharedPort(t, err)
		case !retry:
			return nil, nil, err
		}
	}
}

// An rdmaSide is the result of opening RDMA beside TCP.
type rdmaSide struct {
	port *enginePort
	err  error
	opts SocketOptions
	open func(SocketOptions) (*enginePort, error) // tries again; nil if RDMA must not be used
}

func (lc *ListenConfig) listenRDMASide(t target, addr netip.AddrPort, opts SocketOptions) rdmaSide {
	if opts.NeedsTCP != nil {
		return rdmaSide{err: opts.NeedsTCP}
	}
	t.besideTCP = true
	side := rdmaSide{opts: opts, open: func(opts SocketOptions) (*enginePort, error) { return lc.holdPort(t, addr, opts) }}
	side.port, side.err = side.open(opts)
	return side
}

// hasCard reports whether RDMA is worth trying again later. Only tests replace it.
var hasCard = hca.MayServeBesideTCP

// join returns the listener for both sides, or nil if there will only ever be tcp.
func (lc *ListenConfig) join(t target, rdma rdmaSide, tcp TCPListener) *Listener {
	addr := net.TCPAddrFromAddrPort(tcp.AddrPort())
	if rdma.err != nil {
		lc.logger().Warn("listening on TCP alone", zap.Stringer("local", addr), zap.Error(rdma.err))
		if rdma.open == nil || !hasCard() {
			return nil
		}
	}
	l := newListener(t, addr, rdma.port, lc.logger())
	l.tcp, l.guarded = tcp, lc.isGuarded(t)
	l.shared = l.guarded && (rdma.opts.ReusePort || rdma.opts.Inherited)
	var rdmaCtx context.Context
	rdmaCtx, l.stopRDMA = context.WithCancel(l.ctx)
	l.workers.Go(l.feed)
	l.workers.Go(func() { l.keepPort(rdmaCtx, rdma) })
	return l
}

// explainSharedPort adds the likely cause to the error of a listener that could have its
// port on TCP or on RDMA, but not on both. Only RDMANET's only= asks that of a network
// other than "auto", which does not use iWARP.
func explainSharedPort(t target, err error) error {
	if t.family == familyAuto || !errors.Is(err, syscall.EADDRINUSE) {
		return err
	}
	return fmt.Errorf("%w: with a prefix in RDMANET's only=, a wildcard listener needs its port on both TCP and RDMA, "+
		"which iWARP devices do not allow; select the port instead, or listen on one address", syscall.EADDRINUSE)
}
