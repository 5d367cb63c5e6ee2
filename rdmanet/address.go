package rdmanet

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/rdmanet/rdmanet/internal/engine"
	"github.com/rdmanet/rdmanet/internal/transport/hca"
	"github.com/rdmanet/rdmanet/internal/transport/iwarp"
)

// A family is a network's name without its 4 or 6.
type family string

const (
	familyRDMA  family = "rdma"
	familySoft  family = "soft"
	familyVerbs family = "verbs"
	familyAuto  family = "auto"
	familyTCP   family = "tcp"
)

// engines serve the families that are not package net's.
var engines = func() map[family]*engine.Engine {
	rdma := engine.NewEngine(hca.Transport)
	return map[family]*engine.Engine{
		familyRDMA:  rdma,
		familyAuto:  rdma.With(hca.BesideTCP),
		familyVerbs: rdma.With(nil), // each dial and listener has a transport of its own
		familySoft:  engine.NewEngine(iwarp.Transport),
	}
}()

// splitNetwork takes a network's name apart. The family is empty unless it is
// one of the five.
func splitNetwork(network string) (f family, version string) {
	name := strings.ToLower(network)
	if strings.HasSuffix(name, "4") || strings.HasSuffix(name, "6") {
		name, version = name[:len(name)-1], name[len(name)-1:]
	}
	if f = family(name); f != familyTCP && engines[f] == nil {
		return "", ""
	}
	return f, version
}

// SplitAddress splits a dial string such as "rdma://node7:9000" into its
// network, in lower case, and its host and port. A trailing slash is dropped.
// Without a scheme, network is empty and hostport is s.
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
	return target{string(f) + version, f, version, hostport}, nil
}

func (t target) engine() *engine.Engine { return engines[t.family] }

// tcp returns the TCP network with t's IP version.
func (t target) tcp() string { return "tcp" + t.version }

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
	ips = slices.DeleteFunc(ips, func(ip netip.Addr) bool {
		return t.version == "4" && !ip.Is4() || t.version == "6" && !ip.Is6()
	})
	if len(ips) == 0 {
		return nil, 0, addrError(host, "no suitable address found")
	}
	return ips, uint16(number), nil
}
