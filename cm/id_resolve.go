package cm

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"syscall"
	"time"

	"github.com/rdmanet/rdmanet/internal/os/ibverbs"
	"github.com/rdmanet/rdmanet/internal/transport/fabric"
)

// resolveTimeout bounds the search for a neighbour, and then for a path.
const resolveTimeout = 5 * time.Second

// Options configure an ID, or a listener and its requests. The zero value
// leaves everything to the system.
type Options struct {
	TOS uint8 // IP type of service

	// AckTimeout is how long an InfiniBand or RoCE device waits before each of
	// its six retransmissions. It is rounded up to 4.096 µs times a power of two.
	AckTimeout time.Duration

	// SkipIWARP keeps off iWARP devices, whose port numbers are TCP's.
	SkipIWARP bool

	V6Only  bool // Listen: "::" takes IPv6 only
	Backlog int  // Listen: most requests waiting for Next; 0 is 1024

	// OutlastDevices keeps a listener on a wildcard open while the host has no device.
	OutlastDevices bool
}

func (o Options) apply(raw ibverbs.ID) error {
	if o.TOS != 0 {
		if err := raw.SetTOS(o.TOS); err != nil {
			return err
		}
	}
	if o.AckTimeout <= 0 {
		return nil
	}
	if err := raw.SetAckTimeout(ibverbs.AckExponent(o.AckTimeout)); !errors.Is(err, syscall.ENOSYS) {
		return err
	}
	return nil // before Linux 5.1 there is only the default
}

// The kernel takes a loopback address for a wildcard when it listens, and for
// an arbitrary device when it dials.
var errLoopback = fabric.Failure(syscall.EADDRNOTAVAIL, "rdma_cm has no loopback; use the address of an RDMA device")

func errIWARP(device string) error {
	return fmt.Errorf("%w: %s is an iWARP device, which shares TCP's ports", fabric.ErrUnavailable, device)
}

func unmapped(a netip.AddrPort) netip.AddrPort {
	return netip.AddrPortFrom(a.Addr().Unmap(), a.Port())
}

// Resolve finds the device and the route that lead to remote, and returns an ID
// that is ready for a queue pair. It sends nothing to remote's port. The address
// in local may be invalid and its port zero, which leaves them to the system.
// Neither address may be a loopback one.
func Resolve(ctx context.Context, local, remote netip.AddrPort, opts Options) (*ID, error) {
	local, remote = unmapped(local), unmapped(remote)
	switch from, to := local.Addr(), remote.Addr(); {
	case !to.IsValid():
		return nil, &net.AddrError{Err: "missing address"}
	case to.IsLoopback() || to.IsUnspecified() || from.IsLoopback():
		return nil, errLoopback
	case to.Is6() && to.IsLinkLocalUnicast() && to.Zone() == "":
		return nil, &net.AddrError{Err: "a link-local address needs its interface, as in fe80::1%eth0", Addr: to.String()}
	case from.IsValid() && !from.IsUnspecified() && from.Is4() != to.Is4():
		return nil, &net.AddrError{Err: "mismatched local address type", Addr: from.String()}
	}
	if err := startEvents(); err != nil {
		return nil, err
	}
	id, err := newDialer()
	if err != nil {
		return nil, err
	}
	if err := id.resolve(ctx, local, remote, opts); err != nil {
		if ctx.Err() != nil {
			go id.Close() // a call may still be under way
		} else {
			id.Close()
		}
		return nil, err
	}
	return id, nil
}

func (id *ID) resolve(ctx context.Context, local, remote netip.AddrPort, opts Options) error {
	if err := id.bindSource(local, remote); err != nil {
		return err
	}
	err := id.step(ctx, false, func() error { return id.raw.ResolveAddr(remote, resolveTimeout) })
	if errors.Is(err, syscall.ENODEV) || errors.Is(err, syscall.EADDRNOTAVAIL) || err == nil && !id.describe() {
		return RouteError(remote.Addr())
	}
	if err != nil {
		return err
	}
	if opts.SkipIWARP && id.device.IWARP() {
		return errIWARP(id.Device())
	}
	if err := opts.apply(id.raw); err != nil {
		return err
	}
	port, _ := id.raw.Port() // only an InfiniBand route can need a query of the fabric
	return id.step(ctx, !port.Ethernet, func() error { return id.raw.ResolveRoute(resolveTimeout) })
}

// bindSource binds a dialer if its caller, or librdmacm, needs that.
func (id *ID) bindSource(local, remote netip.AddrPort) error {
	switch ip := local.Addr(); {
	case ip.IsValid() && !ip.IsUnspecified():
		return id.bind(local)
	case ibverbs.MustBind():
		// Connecting a UDP socket sends nothing, and tells the source address.
		probe, err := net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(remote))
		if err != nil {
			return RouteError(remote.Addr())
		}
		defer probe.Close()
		source := probe.LocalAddr().(*net.UDPAddr).AddrPort().Addr().Unmap()
		return id.bind(netip.AddrPortFrom(source, local.Port()))
	case local.Port() == 0:
		return nil
	case remote.Addr().Is4():
		return id.bind(netip.AddrPortFrom(netip.IPv4Unspecified(), local.Port()))
	default:
		return id.bind(netip.AddrPortFrom(netip.IPv6Unspecified(), local.Port()))
	}
}

// bind binds a new ID, and gives the errors that TCP would.
func (id *ID) bind(addr netip.AddrPort) error {
	err := id.raw.Bind(addr)
	switch {
	case err == nil:
		if !id.describe() && !addr.Addr().IsUnspecified() {
			return BindError(addr.Addr())
		}
		return nil
	case errors.Is(err, syscall.EADDRNOTAVAIL) && (addr.Addr().IsUnspecified() || canBind(addr.Addr())):
		// That is the kernel's word for a conflict with a wildcard.
		return os.NewSyscallError("bind", syscall.EADDRINUSE)
	case errors.Is(err, syscall.EADDRNOTAVAIL), errors.Is(err, syscall.ENODEV):
		return BindError(addr.Addr())
	}
	return err
}

// canBind reports whether ip belongs to an RDMA device.
func canBind(ip netip.Addr) bool {
	raw, err := ibverbs.NewID()
	if err != nil {
		return false
	}
	defer raw.Destroy()
	return raw.Bind(netip.AddrPortFrom(ip, 0)) == nil
}
