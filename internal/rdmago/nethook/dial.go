//go:build linux

package nethook

import (
	"context"
	"net"
	"net/netip"

	"go.uber.org/zap"

	"github.com/rdmanet/rdmanet/internal/policy"
)

// SelectsDial reports whether a dial to remote is for [Hooks.Dial]. If not, it is plain TCP.
func (h *Hooks) SelectsDial(remote netip.AddrPort) bool {
	if h.network == networkTCP {
		return false
	}
	selected := h.only.SelectsDial(remote)
	if !selected {
		h.logTCPDial(remote, "only= does not select the address")
	}
	return selected
}

func (h *Hooks) logTCPDial(remote netip.AddrPort, reason string) {
	h.logger.Info("dialling TCP, since "+reason, zap.Stringer("address", remote))
}

// A Dial describes one attempt of package net to reach one address.
type Dial struct {
	Local, Remote netip.AddrPort // Local may lack its address, its port or both
	Options       *Change

	// TCP connects the program's socket, for "auto". It is called at most once.
	TCP func(context.Context) error

	// Adopt may be called in place of TCP, with a socket that is connected to Remote. It
	// makes the program's socket a duplicate of that.
	Adopt func(ctx context.Context, socket int) error
}

// Dial connects. It returns no connection and no error if d.TCP or d.Adopt has done that.
func (h *Hooks) Dial(ctx context.Context, d Dial) (*Conn, error) {
	dialer := policy.Dialer{Config: d.Options.config()}
	if h.network == networkAuto {
		if reason := h.needsTCP(d); reason != nil {
			h.logTCPDial(d.Remote, reason.Error())
			return nil, d.TCP(ctx)
		}
		dialer.DialTCP = d.connectSocket
	} else if err := h.checkWithoutTCP(d.Options); err != nil {
		return nil, err
	}
	if d.Local != (netip.AddrPort{}) {
		dialer.LocalAddr = net.TCPAddrFromAddrPort(d.Local)
	}
	conn, err := dialer.Dial(ctx, h.network, d.Remote.String())
	if conn.IsStream() {
		return newConn(conn.Stream, dialled{h, d.Remote}, d.Options), nil
	}
	return nil, cause(err)
}

// needsTCP returns the reason why "auto" must not try RDMA for d, if there is one.
func (h *Hooks) needsTCP(d Dial) error {
	if reason, ok := h.tcpOnly.Load(d.Remote); ok {
		return reason.(error)
	}
	return d.Options.unobeyed(tuning | limit | admission | handshake | cipher)
}

// checkWithoutTCP fails for a socket that needs TCP, on a network that does not fall back to that.
func (h *Hooks) checkWithoutTCP(options *Change) error {
	if err := options.unobeyed(tuning); err != nil {
		h.logger.Warn("a socket option has no effect", zap.Error(err))
	}
	return options.unobeyed(limit | admission | handshake | cipher)
}

// A dialled is the origin of the connections to one address.
type dialled struct {
	hooks  *Hooks
	remote netip.AddrPort
}

func (d dialled) logger() *zap.Logger { return d.hooks.logger }

func (d dialled) useTCPFromNowOn(reason error) { d.hooks.tcpOnly.Store(d.remote, reason) }

// connectSocket is the TCP dial of "auto". It returns no Socket, since the program has that already.
func (d Dial) connectSocket(ctx context.Context, spare *net.TCPConn) (_ policy.Socket, err error) {
	if spare != nil {
		defer spare.Close()
		raw, _ := spare.SyscallConn() // these fail only for a closed socket
		_ = raw.Control(func(socket uintptr) { err = d.Adopt(ctx, int(socket)) })
		return nil, err
	}
	// Package net would start to connect before it looks at ctx, and the listener would see that.
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	return nil, d.TCP(ctx)
}
