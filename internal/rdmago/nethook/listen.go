//go:build linux

package nethook

import (
	"context"
	"net"
	"net/netip"
	"os"
	"slices"

	"go.uber.org/zap"
	"golang.org/x/sys/unix"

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

// onNetwork returns the name of a network with l's IP version.
func (l Listen) onNetwork(network string) string {
	switch {
	case l.Local.Addr().Is4():
		return network + "4"
	case l.V6Only:
		return network + "6"
	}
	return network
}

// besideTCP is the kinds of option that keep a listener on "auto" from using RDMA.
const besideTCP = tuning | limit | handshake | cipher

// ListenAlone listens in the mode RDMAAlone.
func (h *Hooks) ListenAlone(l Listen, options *Change) (*Listener, error) {
	err := h.checkWithoutTCP(options)
	if err != nil {
		return nil, err
	}
	inner, err := policy.ListenConfig{}.ListenAlone(l.onNetwork(h.network), l.Local, options.forListener(nil))
	if err != nil {
		return nil, cause(err)
	}
	return h.newListener(inner, options), nil
}

func (ch *Change) forListener(needsTCP error) policy.SocketOptions {
	return policy.SocketOptions{ReusePort: ch != nil && ch.after.reusePort, TOS: ch.config().TOS, NeedsTCP: needsTCP}
}

// A TCPSide is a [policy.TCPSide] that reports what the program has done to its socket.
type TCPSide func(beforeBind func(*Change) error) (policy.TCPListener, error)

// ListenBeside listens in the mode TCPAndRDMA. The Listener owns the TCP listener, and
// is nil if "auto" will never have more than that.
func (h *Hooks) ListenBeside(ctx context.Context, l Listen, openTCP TCPSide) (*Listener, policy.TCPListener, error) {
	var options *Change
	tcpSide := func(beforeBind func(policy.SocketOptions) error) (policy.TCPListener, error) {
		return openTCP(func(change *Change) error {
			options = change
			if h.network == networkAuto {
				return beforeBind(change.forListener(change.unobeyed(besideTCP)))
			}
			return beforeBind(change.forListener(h.checkWithoutTCP(change)))
		})
	}
	inner, tcp, err := policy.ListenConfig{}.ListenBeside(ctx, l.onNetwork(h.network), l.Local, tcpSide)
	if inner == nil {
		return nil, tcp, cause(err)
	}
	return h.newListener(inner, options), tcp, nil
}

// Inherit adds RDMA to a TCP listener that the program has made from a file. That has its TCP port
// anyway, so it is on "auto" even if the network is "rdma". The result is as for ListenBeside.
func (h *Hooks) Inherit(tcp policy.TCPListener, socket, family int) (*Listener, error) {
	l := Listen{Local: tcp.AddrPort()}
	listening, _ := unix.GetsockoptInt(socket, unix.SOL_SOCKET, unix.SO_ACCEPTCONN)
	switch {
	case h.ListenMode(l.Local) == TCPAlone || listening == 0:
		return nil, nil
	case h.network == networkSoft || h.network == networkVerbs:
		h.logger.Warn("listening on TCP alone, since the socket comes from a file", zap.Stringer("local", l.Local))
		return nil, nil
	}
	v6Only, _ := unix.GetsockoptInt(socket, unix.IPPROTO_IPV6, unix.IPV6_V6ONLY) // zero for IPv4
	l.V6Only = v6Only != 0
	options, err := changeFromNew(socket, family)
	if err != nil {
		return nil, os.NewSyscallError("socket", err)
	}
	inner, err := policy.ListenConfig{}.Inherit(l.onNetwork(networkAuto), tcp, options.forListener(options.unobeyed(besideTCP)))
	if inner == nil {
		return nil, cause(err)
	}
	return h.newListener(inner, options), nil
}
