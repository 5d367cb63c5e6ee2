package policy

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/rdmanet/rdmanet/internal/engine"
	"github.com/rdmanet/rdmanet/internal/engine/proof"
	"github.com/rdmanet/rdmanet/internal/os/sockets"
)

// A Dialer has the fields of rdmanet.Dialer, which describes them, and one more.
type Dialer struct {
	Network     string
	Timeout     time.Duration
	LocalAddr   net.Addr
	Resolver    *net.Resolver
	RDMAAddress func(hostport string) string
	OnFallback  func(address string, reason error)
	Config

	// DialTCP, if set, makes the TCP connection of "auto" in place of package net. A dial
	// calls it at most once, and not after it has returned. spare is nil, or a connection to
	// the same address that the server has accepted already. DialTCP must use or close it.
	DialTCP func(ctx context.Context, spare *net.TCPConn) (Socket, error)
}

// Dial connects to address on the named network.
func (d Dialer) Dial(ctx context.Context, network, address string) (Conn, error) {
	t, targetErr := parseTarget(network, address, d.Network)
	envErr := d.applyEnvironment()
	if err := cmp.Or(envErr, targetErr); err != nil {
		return Conn{}, OpError("dial", t.network, nil, nil, err)
	}
	if d.Timeout != 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, d.Timeout)
		defer cancel()
	}
	switch {
	case t.engine() == nil:
		conn, err := d.netDialer().DialContext(sockets.PlainTCP(ctx), t.network, t.hostport)
		return Conn{Socket: conn}, err
	case t.family == familyAuto && !d.RemoteMemory:
		return d.dialAuto(ctx, t)
	}
	pending, err := d.dialEngine(ctx, t, fallbackDelay, nil, func() {})
	if err != nil {
		return Conn{}, err
	}
	return d.open(pending, t), nil
}

func (d *Dialer) open(pending engine.Pending, t target) Conn {
	return newStream(pending.Open(), t.family, d.logger(), "dialled")
}

func (d *Dialer) netDialer() *net.Dialer {
	return &net.Dialer{LocalAddr: d.LocalAddr, KeepAlive: d.KeepAlive, Resolver: d.Resolver}
}

// dialEngine tries t's addresses in the order that package net does, with the
// second family familyDelay behind the first. It calls resolved once the look-up
// has ended.
func (d *Dialer) dialEngine(ctx context.Context, t target, familyDelay time.Duration, spare *proof.Spare, resolved func()) (engine.Pending, error) {
	cfg, cfgErr := d.engineConfig()
	cfg.Spare = spare
	var one [1]netip.AddrPort // so that an IP address costs no allocation
	local, remotes, err := d.endpoints(ctx, t, one[:0])
	resolved()
	if err = cmp.Or(cfgErr, err); err != nil {
		return engine.Pending{}, OpError("dial", t.network, nil, nil, err)
	}
	a := addrDialer{t, d.LocalAddr, local, cfg, d.Device}
	if len(remotes) > 1 {
		if preferred, others := splitFamilies(remotes); len(others) > 0 {
			return a.race(ctx, preferred, others, familyDelay)
		}
	}
	return a.inTurn(ctx, remotes)
}

// endpoints resolves where a dial starts, and appends to remotes the places where it might end.
func (d *Dialer) endpoints(ctx context.Context, t target, remotes []netip.AddrPort) (local netip.AddrPort, _ []netip.AddrPort, err error) {
	if t.hostport == "" {
		return local, nil, errors.New("missing address")
	}
	if t.family == familyAuto && d.RDMAAddress != nil {
		if t.hostport = d.RDMAAddress(t.hostport); t.hostport == "" {
			return local, nil, errNoRDMAAddress
		}
	}
	if local, err = d.local(); err != nil {
		return local, nil, err
	}
	if remote, ok := t.literal(); ok {
		remotes = append(remotes, remote)
	} else {
		ips, port, err := t.resolve(ctx, cmp.Or(d.Resolver, net.DefaultResolver))
		if err != nil {
			return local, nil, err
		}
		for _, ip := range t.dialable(ips) {
			remotes = append(remotes, netip.AddrPortFrom(ip, port))
		}
	}
	if from := local.Addr(); from.IsValid() {
		remotes = slices.DeleteFunc(remotes, func(to netip.AddrPort) bool { return to.Addr().Is4() != from.Is4() })
	}
	if len(remotes) == 0 {
		return local, nil, addrError(d.LocalAddr.String(), "no suitable address found")
	}
	return local, remotes, nil
}

// local returns d.LocalAddr, without its host if that is a wildcard.
func (d *Dialer) local() (netip.AddrPort, error) {
	if d.LocalAddr == nil {
		return netip.AddrPort{}, nil
	}
	addr, ok := d.LocalAddr.(*net.TCPAddr)
	if !ok {
		return netip.AddrPort{}, addrError(d.LocalAddr.String(), "mismatched local address type")
	}
	local := addr.AddrPort()
	ip := local.Addr().Unmap()
	if ip.IsUnspecified() {
		ip = netip.Addr{}
	}
	return netip.AddrPortFrom(ip, local.Port()), nil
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
