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
)

// This file opens RDMA and TCP under one port number, in the right order.

// portTries is how many of TCP's free ports are tried for one that RDMA has free too.
const portTries = 8

// refusalsSettle is how long after RDMA a listener opens TCP. A dial that RDMA has
// just refused tries TCP within that time, and is refused there too.
const refusalsSettle = 20 * time.Millisecond

var errConfined = errors.New("the socket is bound to a device or has a mark")

// ListenBeside listens on addr both on the named network and, through openTCP, on TCP.
// The Listener owns the TCPListener. It is nil if the network is "auto" and must make do
// with TCP. Any other network needs both.
func (lc ListenConfig) ListenBeside(ctx context.Context, network string, addr netip.AddrPort, openTCP TCPSide) (*Listener, TCPListener, error) {
	t, err := lc.prepare(network, addr.String())
	if err != nil {
		return nil, nil, err
	}
	return lc.listenBeside(ctx, t, addr, openTCP)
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
	var rdma *Listener
	var rdmaErr error
	tcp, err := openTCP(func(opts SocketOptions) error {
		rdma, rdmaErr = lc.listenRDMASide(t, addr, opts)
		switch {
		case rdmaErr == nil:
			time.Sleep(refusalsSettle)
		case t.family != familyAuto:
			return rdmaErr
		}
		return nil
	})
	if err != nil {
		if rdma != nil {
			_ = rdma.Close() // err is the one to report
			err = explainSharedPort(t, err)
		}
		return nil, nil, err
	}
	return lc.join(rdma, rdmaErr, tcp), tcp, nil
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
		rdma, err := lc.listenRDMASide(t, netip.AddrPortFrom(addr.Addr(), tcp.AddrPort().Port()), opts)
		retry := errors.Is(err, syscall.EADDRINUSE) && addr.Port() == 0 && try < portTries
		if err == nil || t.family == familyAuto && !retry {
			return lc.join(rdma, err, tcp), tcp, nil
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

func (lc *ListenConfig) listenRDMASide(t target, addr netip.AddrPort, opts SocketOptions) (*Listener, error) {
	if t.family == familyAuto && opts.Confined {
		return nil, errConfined
	}
	return lc.listenEngine(t, addr, opts)
}

// join adds tcp to rdma, or logs why there is no such listener.
func (lc *ListenConfig) join(rdma *Listener, rdmaErr error, tcp TCPListener) *Listener {
	if rdmaErr != nil {
		lc.logger().Warn("listening on TCP alone", zap.Stringer("local", net.TCPAddrFromAddrPort(tcp.AddrPort())), zap.Error(rdmaErr))
		return nil
	}
	rdma.addTCP(tcp)
	return rdma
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
