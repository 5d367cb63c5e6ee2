package settings

import (
	"errors"
	"net/netip"
	"slices"
	"strconv"
	"strings"
)

// A Selection holds the values of the key "only". It selects an address that matches any
// one of them, and every address if it is empty.
type Selection []rule

// A rule matches the addresses that have both its prefix and one of its ports.
type rule struct {
	prefix              netip.Prefix // invalid for any host
	firstPort, lastPort uint16       // zero for any port
}

// SelectsDial reports whether a dial to remote is selected. As in package net, a missing
// or unspecified host stands for this one.
func (s Selection) SelectsDial(remote netip.AddrPort) bool {
	ip := remote.Addr().Unmap().WithZone("")
	switch {
	case ip == netip.IPv6Unspecified():
		ip = netip.IPv6Loopback()
	case ip == netip.IPv4Unspecified() || !ip.IsValid():
		ip = netip.AddrFrom4([4]byte{127, 0, 0, 1})
	}
	return len(s) == 0 || slices.ContainsFunc(s, func(r rule) bool { return r.hasHost(ip) && r.hasPort(remote.Port()) })
}

// SelectsListen reports whether a listener on local is selected. A listener on a missing or
// unspecified host can be dialled at any address, so it matches every prefix. One on port 0
// matches only the rules that name no port.
func (s Selection) SelectsListen(local netip.AddrPort) bool {
	if ip := local.Addr().Unmap(); ip.IsValid() && !ip.IsUnspecified() {
		return s.SelectsDial(local)
	}
	return len(s) == 0 || slices.ContainsFunc(s, func(r rule) bool { return r.hasPort(local.Port()) })
}

func (r rule) hasHost(ip netip.Addr) bool { return !r.prefix.IsValid() || r.prefix.Contains(ip) }

func (r rule) hasPort(port uint16) bool {
	return r.firstPort == 0 || r.firstPort <= port && port <= r.lastPort
}

// add appends the rules for a value of the form HOST, PORTS or HOST:PORTS.
func (s *Selection) add(value string) error {
	host, ports := splitRule(strings.ToLower(value))
	prefixes, err := parseHosts(host)
	if err != nil {
		return err
	}
	first, last, err := parsePorts(ports)
	if err != nil {
		return err
	}
	for _, prefix := range prefixes {
		*s = append(slices.Clip(*s), rule{prefix, first, last}) // copies of a Settings share the array
	}
	return nil
}

// splitRule separates the host from the ports, and gives "*" for a missing part. An IPv6
// host needs brackets or a prefix length before a port can follow it.
func splitRule(value string) (host, ports string) {
	if strings.Trim(value, "0123456789-") == "" {
		return "*", value
	}
	host, ports = value, "*"
	colon := strings.LastIndex(value, ":")
	if end := strings.LastIndexAny(value, "]/"); colon > end && (end >= 0 || strings.Count(value, ":") == 1) {
		host, ports = value[:colon], value[colon+1:]
	}
	return strings.NewReplacer("[", "", "]", "").Replace(host), ports
}

func parseHosts(host string) ([]netip.Prefix, error) {
	switch host {
	case "", "*", "0.0.0.0", "::": // the ways to write a listener's wildcard
		return []netip.Prefix{{}}, nil
	case "localhost":
		return []netip.Prefix{netip.MustParsePrefix("127.0.0.0/8"), netip.MustParsePrefix("::1/128")}, nil
	}
	address, _, hasLength := strings.Cut(host, "/")
	ip, err := netip.ParseAddr(address)
	if err != nil {
		return nil, errors.New("want an IP address, a prefix such as 10.1.0.0/16, or a port such as :4222 (names are not looked up)")
	}
	prefix := netip.PrefixFrom(ip, ip.BitLen())
	if hasLength {
		if prefix, err = netip.ParsePrefix(host); err != nil {
			return nil, errors.New("want a prefix without a zone, whose length is from 0 to " + strconv.Itoa(ip.BitLen()))
		}
	}
	const mappedBits = 96 // that precede the IPv4 address in ::ffff:10.1.0.0
	if ip.Is4In6() && prefix.Bits() >= mappedBits {
		prefix = netip.PrefixFrom(ip.Unmap(), prefix.Bits()-mappedBits)
	}
	return []netip.Prefix{prefix.Masked()}, nil
}

func parsePorts(ports string) (first, last uint16, err error) {
	if ports == "*" {
		return 0, 0, nil
	}
	from, to, isRange := strings.Cut(ports, "-")
	if !isRange {
		to = from
	}
	low, lowErr := strconv.ParseUint(from, 10, 16)
	high, highErr := strconv.ParseUint(to, 10, 16)
	if lowErr != nil || highErr != nil || low == 0 || high < low {
		return 0, 0, errors.New("want a port from 1 to 65535, or a range such as :8000-8099")
	}
	return uint16(low), uint16(high), nil
}
