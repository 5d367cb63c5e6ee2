package fabric

import (
	"net"
	"net/netip"
	"slices"
)

// A PortSharer is a Transport whose devices have no loopback. It can tell the requests
// for a loopback listener from others only by their private data.
type PortSharer interface {
	// ListenShared is Listen, but lets a loopback listener share its port with
	// listeners on other addresses. loopbackOf returns the loopback address that
	// a request's private data names, or else an invalid address.
	ListenShared(addr netip.AddrPort, opts Options, loopbackOf func(data []byte) netip.Addr) (Listener, error)
}

// A Multihomed is a Transport that may have several devices, which it tells apart by IP address.
type Multihomed interface {
	// Subnets returns each address of a device, with the length of its subnet's prefix. It
	// may be slow, and the caller must not change the result.
	Subnets() []netip.Prefix
}

// Accepts reports whether a TCP listener that is bound to the given address would
// get a connection to dialled. v6Only is as in [Options].
func Accepts(bound netip.Addr, v6Only bool, dialled netip.Addr) bool {
	switch {
	case !bound.IsUnspecified():
		return dialled.WithZone("") == bound.WithZone("")
	case bound.Is4():
		return dialled.Is4()
	}
	return dialled.Is6() || !v6Only
}

// IsOwnAddr reports whether ip is this host's. A link-local address may be
// another host's too, on another link.
func IsOwnAddr(ip netip.Addr) bool {
	addrs, _ := net.InterfaceAddrs() // in doubt, no
	return !ip.IsLinkLocalUnicast() && slices.ContainsFunc(addrs, func(a net.Addr) bool {
		prefix, ok := a.(*net.IPNet)
		return ok && prefix.IP.Equal(ip.AsSlice())
	})
}
