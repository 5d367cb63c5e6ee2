package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"syscall"

	"github.com/rdmanet/rdmanet/internal/engine/wire"
	"github.com/rdmanet/rdmanet/internal/transport/fabric"
)

// A Pending is a dialled connection that the listener's Accept does not show
// yet. Its owner calls Open or Drop.
type Pending struct{ conn *Conn }

// Dial connects to remote. local is as for fabric.Transport.
func (e *Engine) Dial(ctx context.Context, local, remote netip.AddrPort, cfg Config) (Pending, error) {
	p, err := e.dial(ctx, local, remote, cfg.withDefaults())
	if errors.Is(err, syscall.ESTALE) {
		// The peer remembered an old connection with our queue pair's number,
		// and has now dropped it.
		return e.dial(ctx, local, remote, cfg.withDefaults())
	}
	return p, err
}

func (e *Engine) dial(ctx context.Context, local, remote netip.AddrPort, cfg Config) (Pending, error) {
	ep, err := e.transport.Dial(ctx, local, remote, cfg.options())
	if err != nil {
		return Pending{}, err
	}
	c, err := e.newConn(ep, cfg, true)
	if err != nil {
		ep.Stop()
		ep.Close()
		return Pending{}, err
	}
	c.mu.Lock()
	defer c.unlock()
	if err := c.connect(ctx, remote.Addr()); err != nil {
		c.fail(err)
		return Pending{}, err
	}
	return Pending{c}, nil
}

func (c *Conn) connect(ctx context.Context, dialled netip.Addr) error {
	hello := c.hello()
	// Over TCP the listener sees the true addresses, which a port forward changes.
	if dialled.IsLoopback() && !c.info.Soft {
		hello.Loopback = dialled.WithZone("")
	}
	reply, err := c.handshake(ctx, hello)
	if rejected := (*fabric.RejectedError)(nil); errors.As(err, &rejected) {
		if why, ok := wire.ParseRefusal(rejected.Data); ok {
			return fabric.Failure(syscall.ECONNREFUSED, why.String())
		}
		return fabric.Failure(syscall.ECONNREFUSED, "the listener gave no reason: it is closing or overloaded, or not rdmanet")
	}
	if err != nil {
		return err
	}
	peer, err := wire.ParseHello(reply)
	if err == nil && peer.Version > wire.Version {
		err = fmt.Errorf("the listener chose protocol version %d", peer.Version)
	}
	if err != nil {
		return fabric.Failure(syscall.EPROTO, err.Error())
	}
	if c.phase != connecting {
		return cmp.Or(c.life.cause, fabric.ErrDisconnected)
	}
	c.reportLoopback(hello.Loopback)
	return c.agree(hello, peer)
}

// Open shows the connection to the listener, and returns it.
func (p Pending) Open() *Conn {
	c := p.conn
	c.mu.Lock()
	defer c.unlock()
	metrics.dialed.Add(1)
	c.life.established = true
	if c.phase == connecting {
		c.life.opened = true
		c.sendFrame(wire.Open, 0, nil)
		c.prober.startNudging(c.now())
		c.start()
	}
	return c
}

// Drop disconnects without the listener's application ever knowing.
func (p Pending) Drop() {
	p.conn.mu.Lock()
	defer p.conn.unlock()
	p.conn.fail(net.ErrClosed)
}
