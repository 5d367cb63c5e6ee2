package nethook

import (
	"context"
	"net"
	"net/netip"

	"go.uber.org/zap"

	"github.com/rdmanet/rdmanet/internal/autotcp"
	"github.com/rdmanet/rdmanet/rdmanet"
)

// SelectsDial reports whether a dial to remote is for [Hooks.Dial]. If not, it is plain TCP.
func (h *Hooks) SelectsDial(remote netip.AddrPort) bool {
	if h.network == networkTCP {
		return false
	}
	selected := h.only.SelectsDial(remote)
	if !selected {
		h.logger.Debug("dialling TCP, since only= does not select the address", zap.Stringer("address", remote))
	}
	return selected
}

// A Dial describes one attempt of package net to reach one address.
type Dial struct {
	Local, Remote netip.AddrPort // Local may lack its address, its port or both
	Options       SocketOptions

	// TCP connects the program's socket, for "auto". It is called at most once.
	TCP func(context.Context) error
}

// SocketOptions says what a Control function has done to the program's socket.
type SocketOptions struct {
	ReusePort bool // SO_REUSEPORT
	Confined  bool // SO_BINDTODEVICE or SO_MARK, which RDMA would not obey
}

// connectedSocket tells the library that Dial.TCP has succeeded. It never uses the connection.
type connectedSocket struct{ net.Conn }

// Dial connects. It returns no connection and no error if d.TCP has done that.
func (h *Hooks) Dial(ctx context.Context, d Dial) (*Conn, error) {
	if h.network == networkAuto && d.Options.Confined {
		h.logger.Debug("dialling TCP, since the socket is bound to a device or has a mark", zap.Stringer("address", d.Remote))
		return nil, d.TCP(ctx)
	}
	var dialer rdmanet.Dialer
	if d.Local != (netip.AddrPort{}) {
		dialer.LocalAddr = net.TCPAddrFromAddrPort(d.Local)
	}
	ctx = autotcp.WithDial(ctx, func(ctx context.Context) (net.Conn, error) {
		// Package net would start to connect before it looks at ctx, and the listener would see that.
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		if err := d.TCP(ctx); err != nil {
			return nil, err
		}
		return connectedSocket{}, nil
	})
	conn, err := dialer.DialContext(ctx, h.network, d.Remote.String())
	if c, ok := conn.(*rdmanet.Conn); ok {
		return newConn(c), nil
	}
	return nil, cause(err)
}
