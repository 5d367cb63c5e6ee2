// Package autotcp lets rdmago's hooks use the network "auto" with TCP sockets of
// their own, which they must make as the program asked package net to.
package autotcp

import (
	"context"
	"net"
	"net/netip"
)

type dialKey struct{}

// WithDial returns a context that makes a dial on "auto" call dial in place of
// package net. The dial calls it at most once, and not after it has returned.
func WithDial(ctx context.Context, dial func(context.Context) (net.Conn, error)) context.Context {
	return context.WithValue(ctx, dialKey{}, dial)
}

// Dial calls the function that WithDial has put in ctx, or else d.
func Dial(ctx context.Context, d *net.Dialer, network, address string) (net.Conn, error) {
	if dial, ok := ctx.Value(dialKey{}).(func(context.Context) (net.Conn, error)); ok {
		return dial(ctx)
	}
	return d.DialContext(ctx, network, address)
}

// ListenRDMA listens as "auto" does, but on RDMA alone. version is "", "4" or "6".
// Package rdmanet sets the variable when it is initialised, which keeps the function
// out of its public API.
var ListenRDMA func(version string, addr netip.AddrPort) (net.Listener, error)
