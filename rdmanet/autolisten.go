package rdmanet

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/netip"
	"os"
	"sync"
	"syscall"
	"time"

	"go.uber.org/zap"

	"github.com/rdmanet/rdmanet/internal/deadline"
)

// portTries is how many of TCP's free ports are tried for one that RDMA has free too.
const portTries = 8

// refusalsSettle is how long after RDMA a listener opens TCP. A dial that RDMA has
// just refused tries TCP within that time, and is refused there too.
const refusalsSettle = 20 * time.Millisecond

// listenAuto listens on TCP, and on RDMA too if it can.
func (lc *ListenConfig) listenAuto(ctx context.Context, t target) (net.Listener, error) {
	addr, err := t.listenAddr(ctx)
	if err != nil {
		return nil, opError("listen", t.network, nil, nil, err)
	}
	if addr.Port() != 0 && tcpPortIsFree(ctx, t.tcp(), addr) {
		return lc.listenRDMAFirst(ctx, t, addr)
	}
	return lc.listenTCPFirst(ctx, t, addr)
}

// listenRDMAFirst is for a port that clients may be dialling already, as when a
// server restarts. One that found only TCP open would stay on TCP.
func (lc *ListenConfig) listenRDMAFirst(ctx context.Context, t target, addr netip.AddrPort) (net.Listener, error) {
	rdma, rdmaErr := lc.listenEngine(t, addr)
	if rdmaErr == nil {
		time.Sleep(refusalsSettle)
	}
	tcp, err := lc.netConfig().Listen(ctx, t.tcp(), t.hostport)
	switch {
	case err != nil:
		if rdmaErr == nil {
			_ = rdma.Close() // err is the one to report
		}
		return nil, err
	case rdmaErr != nil:
		return lc.tcpAlone(tcp, rdmaErr), nil
	}
	return closeWhenDropped(newAutoListener(tcp, rdma)), nil
}

func (lc *ListenConfig) tcpAlone(tcp net.Listener, reason error) net.Listener {
	lc.logger().Warn("listening on TCP alone", zap.Stringer("local", tcp.Addr()), zap.Error(reason))
	return tcp
}

// listenTCPFirst lets TCP choose the port, or report that it is taken.
func (lc *ListenConfig) listenTCPFirst(ctx context.Context, t target, addr netip.AddrPort) (net.Listener, error) {
	for try := 1; ; try++ {
		tcp, err := lc.netConfig().Listen(ctx, t.tcp(), t.hostport)
		if err != nil {
			return nil, err
		}
		rdma, err := lc.listenEngine(t, netip.AddrPortFrom(addr.Addr(), tcp.Addr().(*net.TCPAddr).AddrPort().Port()))
		switch {
		case err == nil:
			return closeWhenDropped(newAutoListener(tcp, rdma)), nil
		case errors.Is(err, syscall.EADDRINUSE) && addr.Port() == 0 && try < portTries:
			_ = tcp.Close() // it has had no connection
		default:
			return lc.tcpAlone(tcp, err), nil
		}
	}
}

// An autoListener accepts from TCP and from RDMA. If RDMA fails, which the
// engine logs, it carries on with TCP.
type autoListener struct {
	tcp      net.Listener
	rdma     *listener
	deadline *deadline.Accept // of Accept; the feeders have none
	results  chan accepted
	closed   chan struct{}
	once     sync.Once // closes closed
	feeders  sync.WaitGroup
}

type accepted struct {
	conn net.Conn
	err  error
}

func newAutoListener(tcp net.Listener, rdma *listener) *autoListener {
	l := &autoListener{tcp: tcp, rdma: rdma, deadline: deadline.NewAccept(), results: make(chan accepted), closed: make(chan struct{})}
	l.feeders.Go(func() { l.feed(tcp) })
	l.feeders.Go(func() { l.feed(rdma) })
	return l
}

func (l *autoListener) feed(from net.Listener) {
	for {
		conn, err := from.Accept()
		if err != nil && from == l.rdma {
			return
		}
		if err == nil && from == l.tcp {
			l.rdma.log.Info("accepted TCP, which the peer dialled", zap.Stringer("local", conn.LocalAddr()), zap.Stringer("remote", conn.RemoteAddr()))
		}
		select {
		case l.results <- accepted{conn, err}:
		case <-l.closed:
			if err == nil {
				abort(conn)
			}
			return
		}
	}
}

// abort resets a connection that was never accepted, as the kernel would.
func abort(conn net.Conn) {
	_ = conn.(interface{ SetLinger(int) error }).SetLinger(0)
	_ = conn.Close()
}

func (l *autoListener) Accept() (net.Conn, error) {
	passed, err := l.deadline.Begin()
	if err == nil {
		select {
		case r := <-l.results:
			return r.conn, r.err
		case <-passed:
			err = os.ErrDeadlineExceeded
		case <-l.closed:
			err = net.ErrClosed
		}
	}
	return nil, opError("accept", string(familyAuto), nil, l.Addr(), err)
}

func (l *autoListener) SetDeadline(t time.Time) error {
	if err := l.deadline.Set(t); err != nil {
		return opError("set", string(familyAuto), nil, l.Addr(), err)
	}
	return nil
}

func (l *autoListener) Addr() net.Addr { return l.tcp.Addr() }

func (l *autoListener) Close() error {
	l.deadline.Close()
	l.once.Do(func() { close(l.closed) })
	tcpErr, rdmaErr := l.tcp.Close(), l.rdma.Close()
	l.feeders.Wait()
	return cmp.Or(tcpErr, rdmaErr)
}
