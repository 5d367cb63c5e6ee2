package hca

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync"

	"github.com/rdmanet/rdmanet/cm"
	"github.com/rdmanet/rdmanet/internal/os/ibverbs"
	"github.com/rdmanet/rdmanet/internal/os/sockets"
	"github.com/rdmanet/rdmanet/internal/transport/fabric"
)

// inventory keeps the list of devices, since making one is slower than making a
// connection.
var inventory struct {
	mu      sync.Mutex // guards the rest
	devices []cm.Device
	changes uint64 // the value of ibverbs.Changes before the list was made
}

// findOwnAddr is ownAddr for this host's devices. It lists them anew if the old
// list has no address, or if mustBeCurrent and something has changed.
func findOwnAddr(want4, skipIWARP, mustBeCurrent bool) (netip.Addr, bool) {
	inventory.mu.Lock()
	defer inventory.mu.Unlock()
	if !mustBeCurrent || inventory.changes == ibverbs.Changes() {
		if addr, ok := ownAddr(inventory.devices, want4, skipIWARP); ok {
			return addr, true
		}
	}
	inventory.changes = ibverbs.Changes()
	inventory.devices, _ = cm.Devices() // finding nothing leads to a diagnosis
	return ownAddr(inventory.devices, want4, skipIWARP)
}

// route replaces loopback addresses, which no device has, with one of this host.
// It also spares a dial that must skip every device the search for its peer.
func route(local, remote netip.AddrPort, skipIWARP bool) (from, to netip.AddrPort, err error) {
	source := local.Addr()
	loopback := remote.Addr().IsLoopback() || remote.Addr().IsUnspecified()
	if !loopback && !skipIWARP {
		return local, remote, nil
	}
	own, ok := findOwnAddr(remote.Addr().Is4(), skipIWARP, loopback)
	switch {
	case !ok:
		return from, to, errNoAddress()
	case !loopback:
		return local, remote, nil
	case source.IsValid() && !source.IsLoopback() && !source.IsUnspecified():
		own = source
	}
	return netip.AddrPortFrom(own, local.Port()), netip.AddrPortFrom(own, remote.Port()), nil
}

func errNoAddress() error {
	if err := cm.Available(); err != nil {
		return err
	}
	return fmt.Errorf("%w: no active InfiniBand or RoCE port has an IP address, and iWARP shares TCP's ports", fabric.ErrUnavailable)
}

// hasIWARP reports whether this host has an iWARP device, or may have one.
func hasIWARP() bool {
	devices, err := cm.Devices()
	return err != nil || slices.ContainsFunc(devices, func(d cm.Device) bool { return d.IWARP })
}

// MayServeBesideTCP reports whether BesideTCP could come to work in this process, once the
// card has a link and an address, or a shortage has passed.
func MayServeBesideTCP() bool {
	if err := ibverbs.Load(); errors.Is(err, ibverbs.ErrNoCgo) || errors.Is(err, ibverbs.ErrNotLinux) {
		return false
	}
	devices, err := cm.Devices()
	return sockets.IsShortage(err) || slices.ContainsFunc(devices, func(d cm.Device) bool { return !d.IWARP })
}

// activeAddrs returns the addresses of the active ports.
func activeAddrs(devices []cm.Device, skipIWARP bool) []netip.Addr {
	var addrs []netip.Addr
	for _, d := range devices {
		for _, p := range d.Ports {
			if p.Active && (!skipIWARP || !d.IWARP) {
				addrs = append(addrs, p.Addrs...)
			}
		}
	}
	return addrs
}

// ownAddr picks the address of an active port. It prefers the given family, and
// within that, one that is not link-local.
func ownAddr(devices []cm.Device, want4, skipIWARP bool) (netip.Addr, bool) {
	addrs := activeAddrs(devices, skipIWARP)
	if len(addrs) == 0 {
		return netip.Addr{}, false
	}
	penalty := func(a netip.Addr) (n int) {
		if a.Is4() != want4 {
			n += 2
		}
		if a.IsLinkLocalUnicast() {
			n++
		}
		return n
	}
	return slices.MinFunc(addrs, func(a, b netip.Addr) int { return penalty(a) - penalty(b) }), true
}
