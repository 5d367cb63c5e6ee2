package hca

import (
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/rdmanet/rdmanet/cm"
	"github.com/rdmanet/rdmanet/internal/os/ibverbs"
)

// subnetsLife bounds the age of the list, since a device that is not open announces no change.
const subnetsLife = 30 * time.Second

// subnets keeps the results of Subnets, since making one is slower than making a connection.
var subnets struct {
	mu          sync.Mutex // guards the rest
	byTransport map[transport][]netip.Prefix
	changes     uint64 // the value of ibverbs.Changes before the first was made
	madeAt      time.Time
}

// Subnets implements [fabric.Multihomed].
func (t transport) Subnets() []netip.Prefix {
	subnets.mu.Lock()
	defer subnets.mu.Unlock()
	if subnets.changes != ibverbs.Changes() || time.Since(subnets.madeAt) > subnetsLife {
		subnets.byTransport, subnets.changes, subnets.madeAt = map[transport][]netip.Prefix{}, ibverbs.Changes(), time.Now()
	}
	list, ok := subnets.byTransport[t]
	if !ok {
		list = t.listSubnets()
		subnets.byTransport[t] = list
	}
	return list
}

// listSubnets returns what it can find out. With less, a trunk only has fewer ways to recover.
func (t transport) listSubnets() (list []netip.Prefix) {
	devices, _ := cm.Devices()
	addrs, _ := net.InterfaceAddrs()
	for _, addr := range addrs {
		prefix, err := netip.ParsePrefix(addr.String())
		hasIt := func(p cm.Port) bool { return slices.Contains(p.Addrs, prefix.Addr()) }
		owns := func(d cm.Device) bool { return (!t.skipIWARP || !d.IWARP) && slices.ContainsFunc(d.Ports, hasIt) }
		if err == nil && !prefix.Addr().IsLinkLocalUnicast() && slices.ContainsFunc(devices, owns) {
			list = append(list, prefix)
		}
	}
	return list
}
