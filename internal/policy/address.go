package policy

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/rdmanet/rdmanet/internal/engine"
)

// SplitAddress splits a dial string into its network, which may be empty, and the rest.
func SplitAddress(s string) (network, hostport string, err error) {
	scheme, rest, found := strings.Cut(s, "://")
	if !found {
		return "", s, nil
	}
	if f, _ := splitNetwork(scheme); f == "" {
		return "", "", addrError(s, fmt.Sprintf("unknown scheme %q (want rdma, verbs, soft, auto or tcp)", scheme))
	}
	rest = strings.TrimSuffix(rest, "/")
	if strings.ContainsAny(rest, "/?#@") {
		return "", "", addrError(s, "only a host and a port may follow the scheme")
	}
	return strings.ToLower(scheme), rest, nil
}

func addrError(address, why string) error { return &net.AddrError{Err: why, Addr: address} }

// A target is what a network and an address come to.
type target struct {
	network  string // in full
	family   family // empty for a network of package net's other than TCP
	version  string // "", "4" or "6"
	hostport string

	besideTCP bool // a listener has the TCP port too
}

// parseTarget reads the arguments of Dial or Listen. ifTCP, unless empty,
// replaces a TCP network that no scheme overrides.
func parseTarget(network, address, ifTCP string) (target, error) {
	f, version := splitNetwork(network)
	scheme, hostport, err := SplitAddress(address)
	switch {
	case err != nil && (f != "" || network == ""):
		return target{network: network}, err
	case scheme != "":
		f, version = splitNetwork(scheme)
	case f == familyTCP && ifTCP != "":
		other, otherVersion := splitNetwork(ifTCP)
		if other == "" {
			return target{network: network}, fmt.Errorf("Dialer.Network: %w", net.UnknownNetworkError(ifTCP))
		}
		if f = other; version == "" {
			version = otherVersion
		}
	case f == "":
		return target{network: network, hostport: address}, nil
	}
	return target{network: string(f) + version, family: f, version: version, hostport: hostport}, nil
}

func (t target) engine() *engine.Engine { return engines[t.family] }

// tcp returns the TCP network with t's IP version.
func (t target) tcp() string { return "tcp" + t.version }

// literal returns t's address if that needs no look-up, and is no wildcard.
func (t target) literal() (addr netip.AddrPort, ok bool) {
	addr, err := netip.ParseAddrPort(t.hostport)
	ip := addr.Addr().Unmap()
	return netip.AddrPortFrom(ip, addr.Port()), err == nil && t.allows(ip) && !ip.WithZone("").IsUnspecified()
}

// allows reports whether ip is of t's IP version.
func (t target) allows(ip netip.Addr) bool { return t.version == "" || ip.Is4() == (t.version == "4") }

// resolve looks up t's host and port. An empty host gives no addresses.
func (t target) resolve(ctx context.Context, resolver *net.Resolver) (ips []netip.Addr, port uint16, err error) {
	if t.hostport == "" {
		return nil, 0, nil
	}
	host, service, err := net.SplitHostPort(t.hostport)
	if err != nil {
		return nil, 0, err
	}
	number, err := resolver.LookupPort(ctx, "tcp", service)
	if err != nil || host == "" {
		return nil, uint16(number), err
	}
	// LookupNetIP would drop the zone of a link-local address.
	found, err := resolver.LookupIPAddr(ctx, host)
	if err != nil {
		return nil, 0, err
	}
	for _, a := range found {
		ip, _ := netip.AddrFromSlice(a.IP)
		ips = append(ips, ip.Unmap().WithZone(a.Zone))
	}
	ips = slices.DeleteFunc(ips, func(ip netip.Addr) bool { return !t.allows(ip) })
	if len(ips) == 0 {
		return nil, 0, addrError(host, "no suitable address found")
	}
	return ips, uint16(number), nil
}
