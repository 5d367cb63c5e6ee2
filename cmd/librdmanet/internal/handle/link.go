package handle

import (
	"cmp"
	"net"
	"net/netip"
	"slices"
	"syscall"

	"github.com/rdmanet/rdmanet/cm"
	"github.com/rdmanet/rdmanet/rdmanet"
)

// Host is the ID that asks Link about the host, and not about a connection.
const Host ID = 0

// A Link is a port of an RDMA device.
type Link struct {
	Device string
	Rate   int64 // bits per second, or 0 if unknown
}

// Link returns the link that carries a connection, or the host's fastest.
func (t *Table) Link(id ID) (Link, error) {
	if id == Host {
		if err := rdmanet.Available(); err != nil {
			if devices, verbsErr := cm.DevicesForVerbs(); verbsErr == nil {
				return chooseLink(devices, "", netip.Addr{}), nil
			}
			return Link{}, err
		}
		devices, err := cm.Devices()
		return chooseLink(devices, "", netip.Addr{}), err
	}
	c, err := t.established(id)
	if err != nil {
		return Link{}, err
	}
	if c.device == "" {
		return Link{}, failure(syscall.ENODEV, "a connection of the network "+c.network+" has no RDMA device")
	}
	devices, err := cm.Devices()
	return chooseLink(devices, c.device, c.local.(*net.TCPAddr).AddrPort().Addr().Unmap()), err
}

// chooseLink returns the port that has the address local, or else the fastest active one.
// Unless name is empty, it looks at that device alone.
func chooseLink(devices []cm.Device, name string, local netip.Addr) Link {
	var fastest Link
	for _, d := range devices {
		for _, p := range d.Ports {
			switch {
			case name != "" && d.Name != name:
			case slices.Contains(p.Addrs, local):
				return Link{d.Name, p.Rate}
			case p.Active && (fastest.Device == "" || p.Rate > fastest.Rate):
				fastest = Link{d.Name, p.Rate}
			}
		}
	}
	return Link{cmp.Or(fastest.Device, name), fastest.Rate}
}
