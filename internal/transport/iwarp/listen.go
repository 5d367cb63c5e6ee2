package iwarp

import (
	"context"
	"net"
	"net/netip"

	"github.com/rdmanet/rdmanet/internal/transport/fabric"
	"github.com/rdmanet/rdmanet/internal/transport/tcplink"
)

// Listen binds a TCP port.
func (p Provider) Listen(addr netip.AddrPort, opts fabric.Options) (fabric.Listener, error) {
	lc := net.ListenConfig{KeepAlive: -1, KeepAliveConfig: keepAlive(opts), Control: setTOS(opts.TOS)}
	return tcplink.Listen(lc, addr, opts, p.handshakeTimeout(), func(ctx context.Context, conn *net.TCPConn) fabric.Request {
		return p.greet(ctx, conn, opts)
	})
}

// greet returns the request that comes on conn, or nil.
func (p Provider) greet(ctx context.Context, conn net.Conn, opts fabric.Options) fabric.Request {
	g, err := awaitGreeting(ctx, conn, requestKey, p.handshakeTimeout())
	if err != nil {
		return nil
	}
	r := &request{provider: p, opts: opts, conn: conn, greeting: g}
	if g.unusable() != nil {
		r.Reject(nil)
		return nil
	}
	return r
}

// A request is a connection whose dialer awaits the MPA reply.
type request struct {
	provider Provider
	opts     fabric.Options
	conn     net.Conn
	greeting greeting
}

func (r *request) Data() []byte { return r.greeting.data }

func (r *request) Addrs() (local, remote netip.AddrPort) { return tcplink.Addrs(r.conn) }

func (r *request) SameHost() bool { return tcplink.SameHost(r.conn) }

func (r *request) Open() (fabric.Endpoint, error) {
	return newEndpoint(r.provider, r.conn, r.opts, &r.greeting), nil
}

func (r *request) Reject(data []byte) {
	reply := r.provider.reply(r.greeting, data)
	reply.reject = true
	_, _ = r.conn.Write(reply.encode(replyKey)) // a dialer that has left needs no reason
	r.conn.Close()
}
