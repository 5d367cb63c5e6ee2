package meeting

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/rdmanet/rdmanet/internal/deadline"
	"github.com/rdmanet/rdmanet/internal/os/ibverbs"
	"github.com/rdmanet/rdmanet/internal/transport/fabric"
	"github.com/rdmanet/rdmanet/internal/transport/tcpline"
	"github.com/rdmanet/rdmanet/internal/transport/tcplink"
)

// Listen binds a TCP port, if this host has an RDMA port to offer there.
func (t *Transport) Listen(addr netip.AddrPort, opts fabric.Options) (fabric.Listener, error) {
	own := func() ([]ownAddress, error) { return ownAddresses(t.Only) }
	if _, err := own(); err != nil {
		return nil, err
	}
	return listen(addr, opts, own)
}

func listen(addr netip.AddrPort, opts fabric.Options, own func() ([]ownAddress, error)) (fabric.Listener, error) {
	g := &greeter{opts: opts, own: own, turns: new(hostTurns)}
	return tcplink.Listen(net.ListenConfig{KeepAlive: -1, KeepAliveConfig: tcpline.KeepAlive(opts.KeepAlive > 0)}, addr, opts, stepTimeout,
		func(ctx context.Context, conn *net.TCPConn) fabric.Request { return g.greet(ctx, conn) })
}

// RequestOn implements [tcpline.Transport].
func (t *Transport) RequestOn(ctx context.Context, c *tcpline.Channel, opts fabric.Options) fabric.Request {
	g := &greeter{opts: opts, own: func() ([]ownAddress, error) { return ownAddresses(t.Only) }, turns: &t.lineTurns}
	r := g.greet(ctx, c)
	if r == nil {
		_ = c.Close() // only a second call fails
	}
	return r
}

// A greeter takes a listener's connections as far as a valid request. It touches no device.
type greeter struct {
	opts  fabric.Options
	own   func() ([]ownAddress, error)
	turns *hostTurns
}

func (g *greeter) greet(ctx context.Context, conn net.Conn) fabric.Request {
	if m, err := receive(ctx, conn, greetingTimeout); err != nil || m.kind != kindGreeting {
		return nil
	}
	own, err := g.own()
	if err != nil {
		sendFailure(conn, err)
		return nil
	}
	send(conn, message{kind: kindPorts, addrs: paths.offer(own)})

	m, err := receive(ctx, conn, stepTimeout)
	if err != nil || m.kind != kindRequest {
		return nil
	}
	i := slices.IndexFunc(own, func(a ownAddress) bool { return a.sameAs(m.target) })
	if i < 0 || !own[i].canTalkTo(m.side.address) {
		sendFailure(conn, fmt.Errorf("it has offered no %v that can reach %v", m.target, m.side.address))
		return nil
	}

	_, remote := tcplink.Addrs(conn)
	ctx, giveUp := context.WithCancel(ctx)
	defer giveUp()
	defer deadline.AfterRunning(stepTimeout, giveUp).Stop()
	endTurn, ok := g.turns.await(ctx, remote.Addr())
	if !ok {
		return nil
	}
	return &request{
		acceptor: &acceptor{
			endpoint: endpoint{conn: conn, opts: g.opts, path: path{own[i], m.side.address, remote.Addr()}},
			peer:     m.side,
			endTurn:  endTurn,
		},
		hello: withoutLoopback(m.data), // whatever the dialer claims
	}
}

func sendFailure(conn net.Conn, err error) {
	send(conn, message{kind: kindFailure, text: strings.TrimPrefix(err.Error(), fabric.ErrUnavailable.Error()+": ")})
}

// A request is a dialer that awaits the listener's queue pair.
type request struct {
	acceptor *acceptor // it has no queue pair before Open
	hello    []byte
	openErr  error
}

func (r *request) Data() []byte { return r.hello }

func (r *request) Addrs() (local, remote netip.AddrPort) { return tcplink.Addrs(r.acceptor.conn) }

func (r *request) SameHost() bool { return tcplink.SameHost(r.acceptor.conn) }

func (r *request) Open() (fabric.Endpoint, error) {
	if r.openErr = r.acceptor.open(); r.openErr != nil {
		return nil, r.openErr
	}
	paths.count(r.acceptor.path, 1)
	return r.acceptor, nil
}

func (r *request) Reject(data []byte) {
	a := r.acceptor
	if isPortGone(r.openErr) { // another port may work
		ibverbs.CountChange()
		sendFailure(a.conn, r.openErr)
	} else {
		send(a.conn, message{kind: kindReject, data: data})
	}
	a.conn.Close()
	a.endTurn(false)
}

// An acceptor is the endpoint that Open returns.
type acceptor struct {
	endpoint
	peer       side
	endTurn    func(connected bool)
	answeredAt time.Time
}

func (a *acceptor) Handshake(ctx context.Context, hello []byte, down func(error)) ([]byte, error) {
	if err := a.ReportTo(down); err != nil {
		return nil, err
	}
	if err := a.connect(ctx, a.peer); err != nil {
		if ctx.Err() == nil {
			ibverbs.CountChange() // the GID may have gone
			sendFailure(a.conn, err)
		}
		return nil, fmt.Errorf("no way between %v: %w", a.path, err)
	}
	a.answeredAt = time.Now()
	send(a.conn, message{kind: kindAccept, side: a.own, data: hello})
	a.startWatch()
	return nil, nil
}

// FirstArrival follows the dialer's read and its first frame, so more than a round trip.
func (a *acceptor) FirstArrival() {
	a.roundTrip.Store(int64(time.Since(a.answeredAt)))
	a.endTurn(true)
}

func (a *acceptor) Stop() {
	a.endpoint.Stop()
	a.endTurn(false)
}
