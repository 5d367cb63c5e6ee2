package rdmanet

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/netip"
	"time"

	"github.com/rdmanet/rdmanet/internal/engine"
)

// Dial connects to address on the named network, as [net.Dial] does. On "rdma",
// "verbs" and "soft" the result is a [*Conn].
func Dial(network, address string) (net.Conn, error) {
	var d Dialer
	return d.Dial(network, address)
}

// DialTimeout is [Dial] with a time limit, which includes name resolution.
func DialTimeout(network, address string, timeout time.Duration) (net.Conn, error) {
	d := Dialer{Timeout: timeout}
	return d.Dial(network, address)
}

// A Dialer holds options for connecting. The zero value works, and its methods
// are safe for concurrent use.
type Dialer struct {
	// Network, if set, replaces a network argument of "tcp", "tcp4" or "tcp6",
	// and keeps its 4 or 6. It is for clients such as net/http, which always
	// pass "tcp" to their dial hook. A scheme in the address still wins.
	Network string

	// Timeout bounds a dial, name resolution included. Zero leaves it to the
	// system, which may take minutes to give up on a silent host.
	Timeout time.Duration

	// LocalAddr is the address to dial from, a [*net.TCPAddr] on this package's
	// networks. Nil leaves the choice to the system.
	LocalAddr net.Addr

	// Resolver looks up names. Nil means [net.DefaultResolver].
	Resolver *net.Resolver

	// RDMAAddress, on "auto", maps the host and port dialled to the peer's host
	// and port on the fabric, such as "node7:80" to "node7-ib:80". An empty
	// result means that the peer has no RDMA. TCP uses the original.
	RDMAAddress func(hostport string) string

	// OnFallback, on "auto", is called before a dial returns a TCP connection,
	// with the host and port dialled and the reason why RDMA was not used.
	OnFallback func(address string, reason error)

	Config
}

// Dial is [Dialer.DialContext] with a background context.
func (d *Dialer) Dial(network, address string) (net.Conn, error) {
	return d.DialContext(context.Background(), network, address)
}

// DialAddr dials an address that comes without a network argument, as it does
// in the dial hooks of gRPC and MySQL. The network is the address's scheme, or
// else d.Network, or else TCP.
func (d *Dialer) DialAddr(ctx context.Context, address string) (net.Conn, error) {
	return d.DialContext(ctx, "tcp", address)
}

// DialContext connects to address on the named network. Once it has returned,
// ctx has no effect on the connection.
func (d *Dialer) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	dialer := *d
	t, err := parseTarget(network, address, d.Network)
	if err = cmp.Or(dialer.applyEnvironment(), err); err != nil {
		return nil, opError("dial", t.network, nil, nil, err)
	}
	return dialer.dial(ctx, t)
}

// dial is called on a copy of the application's Dialer, so it and its goroutines may keep d.
func (d *Dialer) dial(ctx context.Context, t target) (net.Conn, error) {
	if d.Timeout != 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, d.Timeout)
		defer cancel()
	}
	switch {
	case t.engine() == nil:
		return d.netDialer().DialContext(ctx, t.network, t.hostport)
	case t.family == familyAuto && !d.RemoteMemory:
		return d.dialAuto(ctx, t)
	}
	pending, err := d.dialEngine(ctx, t, fallbackDelay, func() {})
	if err != nil {
		return nil, err
	}
	return d.open(pending, t), nil
}

func (d *Dialer) open(pending engine.Pending, t target) *Conn {
	return newConn(pending.Open(), t, d.logger(), "dialled")
}

func (d *Dialer) netDialer() *net.Dialer {
	return &net.Dialer{LocalAddr: d.LocalAddr, KeepAlive: d.KeepAlive, Resolver: d.Resolver}
}

// dialEngine tries t's addresses in the order that package net does, with the
// second family familyDelay behind the first. It calls resolved once the look-up
// has ended.
func (d *Dialer) dialEngine(ctx context.Context, t target, familyDelay time.Duration, resolved func()) (engine.Pending, error) {
	cfg, cfgErr := d.engineConfig()
	local, remotes, err := d.endpoints(ctx, t)
	resolved()
	if err = cmp.Or(cfgErr, err); err != nil {
		return engine.Pending{}, opError("dial", t.network, nil, nil, err)
	}
	a := addrDialer{t, d.LocalAddr, local, cfg, d.Device}
	if preferred, others := splitFamilies(remotes); len(others) > 0 {
		return a.race(ctx, preferred, others, familyDelay)
	}
	return a.inTurn(ctx, remotes)
}

// endpoints resolves where a dial starts, and the places where it might end.
func (d *Dialer) endpoints(ctx context.Context, t target) (local netip.AddrPort, remotes []netip.AddrPort, err error) {
	if t.hostport == "" {
		return local, nil, errors.New("missing address")
	}
	if t.family == familyAuto && d.RDMAAddress != nil {
		if t.hostport = d.RDMAAddress(t.hostport); t.hostport == "" {
			return local, nil, errNoRDMAAddress
		}
	}
	if d.LocalAddr != nil {
		addr, ok := d.LocalAddr.(*net.TCPAddr)
		if !ok {
			return local, nil, addrError(d.LocalAddr.String(), "mismatched local address type")
		}
		local = addr.AddrPort()
		ip := local.Addr().Unmap()
		if ip.IsUnspecified() {
			ip = netip.Addr{}
		}
		local = netip.AddrPortFrom(ip, local.Port())
	}
	ips, port, err := t.resolve(ctx, cmp.Or(d.Resolver, net.DefaultResolver))
	if err != nil {
		return local, nil, err
	}
	for _, ip := range t.dialable(ips) {
		if from := local.Addr(); !from.IsValid() || from.Is4() == ip.Is4() {
			remotes = append(remotes, netip.AddrPortFrom(ip, port))
		}
	}
	if len(remotes) == 0 {
		return local, nil, addrError(d.LocalAddr.String(), "no suitable address found")
	}
	return local, remotes, nil
}

// dialable replaces a missing or unspecified host with this one, as package net does.
func (t target) dialable(ips []netip.Addr) []netip.Addr {
	if len(ips) > 0 && !ips[0].IsUnspecified() {
		return ips
	}
	loopback4 := netip.AddrFrom4([4]byte{127, 0, 0, 1})
	switch {
	case t.version == "6":
		return []netip.Addr{netip.IPv6Loopback()}
	case len(ips) > 0 && ips[0].Is6():
		return []netip.Addr{netip.IPv6Loopback(), loopback4}
	}
	return []netip.Addr{loopback4}
}
