package hca

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"syscall"

	"github.com/rdmanet/rdmanet/cm"
	"github.com/rdmanet/rdmanet/internal/transport/fabric"
)

// This file chooses what a listener binds in rdma_cm. ListenShared holds ports.binding
// for all of it.

// freePortAttempts bounds the search for a port that is free on every address needed.
const freePortAttempts = 32

var loopbacks = []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1}), netip.IPv6Loopback()}

func wildcardOf(ip netip.Addr) netip.Addr {
	if ip.Is4() {
		return netip.IPv4Unspecified()
	}
	return netip.IPv6Unspecified()
}

func inUse(err error) bool { return errors.Is(err, syscall.EADDRINUSE) }

// unusableFamily reports whether err says that this host cannot listen on the family at all.
func unusableFamily(err error) bool {
	return errors.Is(err, fabric.ErrUnavailable) || errors.Is(err, syscall.EAFNOSUPPORT)
}

func (t transport) Listen(addr netip.AddrPort, opts fabric.Options) (fabric.Listener, error) {
	return t.ListenShared(addr, opts, nil)
}

func (t transport) ListenShared(addr netip.AddrPort, opts fabric.Options, loopbackOf func([]byte) netip.Addr) (fabric.Listener, error) {
	ports.binding.Lock()
	defer ports.binding.Unlock()
	for attempt := 1; ; attempt++ {
		l := &listener{transport: t, addr: addr, opts: opts, loopbackOf: loopbackOf}
		l.changed.L = &l.mu
		err := l.bind()
		if l.overlapsAnother() { // checked last, since bind may choose the port
			err = os.NewSyscallError("bind", syscall.EADDRINUSE)
		}
		if err == nil {
			l.register()
			return l, nil
		}
		l.unbind()
		if addr.Port() != 0 || !inUse(err) || attempt == freePortAttempts {
			return nil, err
		}
	}
}

// overlapsAnother reports whether a request could be for both l and an existing listener.
func (l *listener) overlapsAnother() bool {
	return slices.ContainsFunc(ports.listeners[l.addr.Port()], func(other *listener) bool {
		a, b := l.addr.Addr(), other.addr.Addr()
		cannotTell := (a.IsLoopback() || b.IsLoopback()) && (l.loopbackOf == nil || other.loopbackOf == nil)
		return l.accepts(b) || other.accepts(a) || cannotTell
	})
}

// bind gives l the bindings on which its requests may arrive.
func (l *listener) bind() error {
	ip := l.addr.Addr()
	if !ip.IsLoopback() && !ip.IsUnspecified() {
		return l.explain(l.bindDeviceAddr(ip))
	}
	var dialled []netip.Addr // a loopback address for each family that l takes
	for _, loopback := range loopbacks {
		if l.accepts(loopback) || ip.IsLoopback() && ip.Is4() == loopback.Is4() {
			dialled = append(dialled, loopback)
		}
	}
	var err error
	for _, loopback := range dialled {
		err = l.bindFamily(wildcardOf(loopback))
		if optional := unusableFamily(err) || ip.IsLoopback() && inUse(err); err != nil && !optional {
			return l.explain(err)
		}
	}
	if len(dialled) == 1 { // with both families, every address is bound
		if own, ok := findOwnAddr(dialled[0].Is4(), l.transport.skipIWARP, true); ok {
			return l.bindInPlaceOf(dialled[0], own)
		}
	}
	if len(l.bindings) == 0 {
		return l.explain(err)
	}
	return nil
}

// explain adds to EADDRINUSE the causes that TCP does not have.
func (l *listener) explain(err error) error {
	if !inUse(err) {
		return err
	}
	return fmt.Errorf("%w (RDMA devices have no loopback, so a listener of another process that takes "+
		"loopback connections holds port %d on the devices' addresses too)", err, l.addr.Port())
}

// bindInPlaceOf binds own, the address of a device on which dials to loopback arrive.
// It takes the whole family if it can, since they move to another address when that
// device goes down.
func (l *listener) bindInPlaceOf(loopback, own netip.Addr) error {
	err := l.bindAddr(wildcardOf(own))
	if inUse(err) {
		err = l.bindAddr(own)
	}
	if inUse(err) {
		if l.addr.Addr().IsLoopback() {
			loopback = l.addr.Addr()
		}
		return fmt.Errorf("%w (RDMA devices have no loopback, so connections to %v arrive on %v, "+
			"and only listeners of one process can share that)", err, loopback, netip.AddrPortFrom(own, l.addr.Port()))
	}
	return err
}

// bindDeviceAddr binds the address of a device.
func (l *listener) bindDeviceAddr(ip netip.Addr) error {
	if l.shared(ip) != nil {
		// A wildcard covers any address, so rdma_cm has yet to judge this one.
		trial, err := cm.Listen(netip.AddrPortFrom(ip, 0), l.cmOptions())
		if err != nil {
			return err
		}
		_ = trial.Close() // it fails only the second time
	}
	return l.bindAddr(ip)
}

// bindFamily binds a wildcard. If this process holds single addresses of the family,
// which rules that out, a wildcard listener binds each address that the devices have now.
func (l *listener) bindFamily(wildcard netip.Addr) error {
	err := l.bindAddr(wildcard)
	sameFamily := func(b *binding) bool { return b.Addr().Addr().Is4() == wildcard.Is4() }
	if !inUse(err) || l.addr.Addr().IsLoopback() || !slices.ContainsFunc(ports.bindings[l.addr.Port()], sameFamily) {
		return err
	}
	devices, err := cm.Devices()
	if err != nil {
		return err
	}
	for _, ip := range activeAddrs(devices, l.transport.skipIWARP) {
		if ip.Is4() != wildcard.Is4() {
			continue
		}
		if err := l.bindAddr(ip); err != nil && !unusableFamily(err) {
			return err
		}
	}
	return nil
}

// bindAddr gives l a binding that covers ip, and a port if it has none yet.
func (l *listener) bindAddr(ip netip.Addr) error {
	if b := l.shared(ip); b != nil {
		l.use(b)
		return nil
	}
	opts := l.cmOptions()
	opts.V6Only = true // each family has a binding of its own
	inner, err := cm.Listen(netip.AddrPortFrom(ip, l.addr.Port()), opts)
	if err != nil {
		return err
	}
	b, port := &binding{Listener: inner, opts: opts}, inner.Addr().Port()
	ports.bindings[port] = append(ports.bindings[port], b)
	l.addr = netip.AddrPortFrom(l.addr.Addr(), port)
	l.use(b)
	go b.serve()
	return nil
}

// shared returns an existing binding that covers ip and that l can use, or nil.
func (l *listener) shared(ip netip.Addr) *binding {
	for _, b := range ports.bindings[l.addr.Port()] {
		bound := b.Addr().Addr()
		if (bound == ip || bound == wildcardOf(ip)) && (b.opts.SkipIWARP == l.transport.skipIWARP || !hasIWARP()) {
			return b
		}
	}
	return nil
}
