package hca

import (
	"net/netip"
	"sync"

	"github.com/rdmanet/rdmanet/cm"
	"github.com/rdmanet/rdmanet/internal/os/ibverbs"
)

// rdma_cm connects queue pairs only on the context that librdmacm has opened. So where
// rdma_cm can use a device, a QueuePair takes that context too, and the two kinds of
// endpoint share its queues and pools. Elsewhere the device is opened directly.

// openingByName is held while acquireByName opens a device, so that one opening
// serves a burst of endpoints.
var openingByName sync.Mutex

// acquireByName is acquireDevice for a caller without an ID. ip is as in Place.
func acquireByName(name string, ip netip.Addr) (*device, error) {
	if d := joinByName(name); d != nil {
		return d, nil
	}
	openingByName.Lock()
	defer openingByName.Unlock()
	if d := joinByName(name); d != nil {
		return d, nil
	}
	if d := acquireThroughCM(name, ip); d != nil {
		return d, nil
	}
	c, release, err := ibverbs.OpenContext(name)
	if err != nil {
		return nil, err
	}
	l, _ := joinLease(c) // a new lease is not closing
	l.letGo = release
	l.open()
	return l.result()
}

// joinByName counts a new user of the device with that name, if it is open and works.
func joinByName(name string) *device {
	leases.mu.Lock()
	defer leases.mu.Unlock()
	for c, l := range leases.byContext {
		if c.Name() == name && l.standsAlone && !l.closing && !l.noLinger {
			l.users++
			return l.device
		}
	}
	return nil
}

// acquireThroughCM returns the device with that name if rdma_cm finds it at ip.
func acquireThroughCM(name string, ip netip.Addr) *device {
	if !ip.IsValid() {
		return nil
	}
	// Listening shows whether rdma_cm works, and starts package cm's handling of events.
	trial, err := cm.Listen(netip.AddrPortFrom(ip, 0), cm.Options{})
	if err != nil {
		return nil
	}
	defer trial.Close()
	id, err := ibverbs.NewID()
	if err != nil {
		return nil
	}
	defer id.Destroy()
	if id.Bind(netip.AddrPortFrom(ip, 0)) != nil {
		return nil
	}
	c := id.Context()
	if c == nil || c.Name() != name {
		return nil
	}
	d, err := acquireDevice(c, ip)
	if err != nil {
		return nil
	}
	defer d.lease.release()
	return joinByName(name) // nil if the lease would not outlast id
}
