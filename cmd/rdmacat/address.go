package main

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"strings"

	"github.com/rdmanet/rdmanet/rdmanet"
)

// An address is a checked dial string.
type address struct {
	network  string
	hostport string // or the path of a Unix socket
	port     int
}

// addressSyntax reads addresses as the flags --network, -4, -6 and -n direct.
type addressSyntax struct {
	network string // of an address without a scheme; "" is rdma
	family  string // "4", "6" or ""
	numeric bool
	unix    bool // whether a Unix socket will do
}

// dialAddress reads ADDRESS, or [NETWORK://]HOST PORT.
func (s addressSyntax) dialAddress(args []string) (a address, err error) {
	switch len(args) {
	case 0:
		return a, errors.New("missing address")
	case 1:
		a, err = s.parse(args[0])
	case 2:
		a, err = s.join(args[0], args[1])
	default:
		return a, fmt.Errorf("unexpected argument %q", args[2])
	}
	if err == nil && a.port == 0 && !a.isUnix() {
		err = errors.New("cannot connect to port 0")
	}
	return a, err
}

// listenAddress reads what dialAddress does, and also [NETWORK://]PORT. The host
// and the port may come from the flags -s and -p instead.
func (s addressSyntax) listenAddress(args []string, hostFlag, portFlag string) (a address, err error) {
	if portFlag != "" {
		args = append(args[:len(args):len(args)], portFlag)
	}
	switch len(args) {
	case 0:
		return a, errors.New("missing port to listen on")
	case 1:
		_, unix := cutUnixScheme(args[0])
		if scheme, rest := cutScheme(args[0]); isNumber(rest) && !unix {
			a, err = s.join(scheme, rest)
		} else {
			a, err = s.parse(args[0])
		}
	case 2:
		a, err = s.join(args[0], args[1])
	default:
		return a, fmt.Errorf("unexpected argument %q", args[2])
	}
	if err != nil || hostFlag == "" {
		return a, err
	}
	if a.isUnix() {
		return a, errors.New("-s does not go with a listener on unix://")
	}
	port, noHost := strings.CutPrefix(a.hostport, ":")
	if !noHost {
		return a, errors.New("both -s and the address name a host to listen on")
	}
	return s.join(a.network+"://"+hostFlag, port)
}

func (s addressSyntax) join(host, port string) (address, error) {
	if _, ok := cutUnixScheme(host); ok {
		return address{}, fmt.Errorf("a Unix socket has no port, but %q follows %q", port, host)
	}
	scheme, host := cutScheme(host)
	if _, _, err := net.SplitHostPort(host); err == nil {
		return address{}, fmt.Errorf("two ports: %q and %q", host, port)
	}
	return s.parse(scheme + net.JoinHostPort(unbracket(host), port))
}

func (s addressSyntax) parse(text string) (address, error) {
	if path, ok := cutUnixScheme(text); ok {
		if !s.unix {
			return address{}, errors.New("unix:// needs -l and --forward")
		}
		return unixAddress(path)
	}
	if strings.HasPrefix(text, "/") || strings.HasPrefix(text, "./") {
		return address{}, fmt.Errorf("address %s is a path; a Unix socket is written unix://%[1]s", text)
	}
	network, hostport, err := rdmanet.SplitAddress(text)
	if err != nil {
		return address{}, err
	}
	host, service, err := net.SplitHostPort(hostport)
	if err != nil {
		return address{}, err
	}
	if service == "" {
		return address{}, fmt.Errorf("address %s: missing port", text)
	}
	if s.numeric {
		if _, err := netip.ParseAddr(host); err != nil && host != "" || !isNumber(service) {
			return address{}, fmt.Errorf("-n forbids the name in %s", hostport)
		}
	}
	port, err := net.LookupPort("tcp", service)
	if err != nil && strings.EqualFold(host, "unix") {
		return address{}, fmt.Errorf("%w; a Unix socket is written unix://%s", err, service)
	}
	if err != nil {
		return address{}, err
	}
	network = cmp.Or(network, s.network, "rdma")
	if s.family != "" {
		base := strings.TrimRight(network, "46")
		if network != base && network != base+s.family {
			return address{}, fmt.Errorf("-%s does not go with %s://", s.family, network)
		}
		network = base + s.family
	}
	return address{network, hostport, port}, nil
}

func (a address) isUnix() bool { return a.network == "unix" }

// family returns "4", "6" or "".
func (a address) family() string { return strings.TrimLeft(a.network, "abcdefghijklmnopqrstuvwxyz") }

// baseNetwork returns a's network without its family.
func (a address) baseNetwork() string { return strings.TrimRight(a.network, "46") }

// at returns the address of host and port on a's network.
func (a address) at(host string, port int) address {
	return address{a.network, net.JoinHostPort(host, strconv.Itoa(port)), port}
}

// cutScheme splits s after its "://", if it has one, and drops a trailing slash.
func cutScheme(s string) (scheme, rest string) {
	if i := strings.Index(s, "://"); i >= 0 {
		scheme, s = s[:i+3], s[i+3:]
	}
	return scheme, strings.TrimSuffix(s, "/")
}

// hostOf returns the host in s, which may also have a scheme and a port.
func hostOf(s string) string {
	_, s = cutScheme(s)
	if host, _, err := net.SplitHostPort(s); err == nil {
		return host
	}
	return unbracket(s)
}

func unbracket(host string) string {
	if len(host) >= 2 && host[0] == '[' && host[len(host)-1] == ']' {
		return host[1 : len(host)-1]
	}
	return host
}

func isNumber(s string) bool { return s != "" && strings.Trim(s, "0123456789") == "" }

// parsePrefix reads an argument of --allow: a network, or one address.
func parsePrefix(s string) (netip.Prefix, error) {
	s = strings.TrimSpace(s)
	if addr, err := netip.ParseAddr(unbracket(s)); err == nil && addr.Zone() == "" {
		s = fmt.Sprintf("%s/%d", addr, addr.BitLen())
	}
	prefix, err := netip.ParsePrefix(s)
	if err != nil {
		return prefix, fmt.Errorf("--allow %q: want an IP address, or a network such as 10.0.0.0/8", s)
	}
	if prefix.Addr().Is4In6() && prefix.Bits() >= 96 {
		prefix = netip.PrefixFrom(prefix.Addr().Unmap(), prefix.Bits()-96)
	}
	return prefix.Masked(), nil
}
