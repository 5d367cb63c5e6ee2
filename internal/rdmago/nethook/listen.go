package nethook

import (
	"context"
	"net"
	"net/netip"
	"slices"

	"go.uber.org/zap"

	"github.com/rdmanet/rdmanet/internal/policy"
)

// A Mode says what a listener takes.
type Mode int

// The modes.
const (
	TCPAlone Mode = iota
	TCPAndRDMA
	RDMAAlone // or soft, or verbs
)

// ListenMode returns the mode of a listener on local.
func (h *Hooks) ListenMode(local netip.AddrPort) Mode {
	if h.network == networkTCP {
		return TCPAlone
	}
	// With only=10.1.0.0/16, a listener on a wildcard is also dialled by clients that use TCP.
	mixed := local.Addr().IsUnspecified() && !h.only.SelectsEveryHost(local.Port())
	needsTCPPort := h.network == networkSoft || h.network == networkVerbs
	switch {
	case !h.only.SelectsListen(local), mixed && needsTCPPort && !h.selectsThisHost(local.Port()):
		h.logger.Info("listening on TCP alone, since only= does not select the address", zap.Stringer("local", local))
		return TCPAlone
	case h.network == networkAuto, mixed && !needsTCPPort:
		return TCPAndRDMA
	}
	return RDMAAlone
}

// selectsThisHost reports whether port is selected on any address of this host.
func (h *Hooks) selectsThisHost(port uint16) bool {
	addrs, err := net.InterfaceAddrs()
	return err != nil || slices.ContainsFunc(addrs, func(addr net.Addr) bool {
		prefix, err := netip.ParsePrefix(addr.String())
		return err == nil && h.only.SelectsDial(netip.AddrPortFrom(prefix.Addr(), port))
	})
}

// A Listen describes a listener that package net has been asked for.
type Listen struct {
	Local  netip.AddrPort
	V6Only bool
}

// networkOf returns the name of the hooks' network with l's IP version.
func (h *Hooks) networkOf(l Listen) string {
	switch {
	case l.Local.Addr().Is4():
		return h.network + "4"
	case l.V6Only:
		return h.network + "6"
	}
	return h.network
}

// ListenAlone listens in the mode RDMAAlone.
func (h *Hooks) ListenAlone(l Listen, opts SocketOptions) (*Listener, error) {
	inner, err := policy.ListenConfig{}.ListenAlone(h.networkOf(l), l.Local, opts)
	if err != nil {
		return nil, cause(err)
	}
	return &Listener{inner}, nil
}

// ListenBeside listens in the mode TCPAndRDMA. The Listener owns the TCP listener, and
// is nil if "auto" will never have more than that.
func (h *Hooks) ListenBeside(ctx context.Context, l Listen, openTCP policy.TCPSide) (*Listener, policy.TCPListener, error) {
	inner, tcp, err := policy.ListenConfig{}.ListenBeside(ctx, h.networkOf(l), l.Local, openTCP)
	if inner == nil {
		return nil, tcp, cause(err)
	}
	return &Listener{inner}, tcp, nil
}
