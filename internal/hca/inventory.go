package hca

import (
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/rdmanet/rdmanet/cm"
	"github.com/rdmanet/rdmanet/internal/fabric"
)

// inventoryAge is how long a list of the devices serves. Making one is slower
// than making a connection.
const inventoryAge = time.Second

var inventory struct {
	mu      sync.Mutex // guards the rest
	devices []cm.Device
	taken   time.Time
}

// find returns what search finds among the devices. Only a fresh list can make
// it give up.
func find[T any](search func([]cm.Device) (T, bool)) (T, bool) {
	inventory.mu.Lock()
	defer inventory.mu.Unlock()
	if time.Since(inventory.taken) < inventoryAge {
		if found, ok := search(inventory.devices); ok {
			return found, true
		}
	}
	inventory.devices, _ = cm.Devices() // finding nothing leads to a diagnosis
	inventory.taken = time.Now()
	return search(inventory.devices)
}

// linkRate returns the bits per second of a device's port, or zero.
func linkRate(name string, port int) int64 {
	rate, _ := find(func(devices []cm.Device) (int64, bool) {
		for _, d := range devices {
			for _, p := range d.Ports {
				if d.Name == name && p.Number == port {
					return p.Rate, true
				}
			}
		}
		return 0, true // not worth a fresh list for every connection
	})
	return rate
}

// route replaces loopback addresses, which no device has, with one of this host.
// It also spares a dial that must skip every device the search for its peer.
func route(local, remote netip.AddrPort, skipIWARP bool) (from, to netip.AddrPort, err error) {
	source := local.Addr()
	loopback := remote.Addr().IsLoopback() || remote.Addr().IsUnspecified()
	if !loopback && !skipIWARP {
		return local, remote, nil
	}
	own, ok := find(func(devices []cm.Device) (netip.Addr, bool) {
		return ownAddr(devices, remote.Addr().Is4(), skipIWARP)
	})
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

// ownAddr picks the address of an active port. It prefers the given family, and
// within that, one that is not link-local.
func ownAddr(devices []cm.Device, want4, skipIWARP bool) (netip.Addr, bool) {
	var addrs []netip.Addr
	for _, d := range devices {
		for _, p := range d.Ports {
			if p.Active && (!skipIWARP || !d.IWARP) {
				addrs = append(addrs, p.Addrs...)
			}
		}
	}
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
