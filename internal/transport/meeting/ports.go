package meeting

import (
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/rdmanet/rdmanet/cm"
	"github.com/rdmanet/rdmanet/internal/os/ibverbs"
	"github.com/rdmanet/rdmanet/internal/settings"
	"github.com/rdmanet/rdmanet/internal/transport/fabric"
)

// This file finds this host's addresses. It reads sysfs, so that it opens no device.

const (
	gidsRead  = 256 // a queue pair names its GID in eight bits
	pkeysRead = 16  // each costs a command to the firmware, and subnet managers fill the table from its start

	// inventoryLife bounds the age of the list, since a device that is not open
	// announces nothing when its port comes up.
	inventoryLife = 30 * time.Second
)

// An ownAddress is an address of this host, with what it takes to use it.
type ownAddress struct {
	address
	fullName  string // of the device
	gidIndex  uint8
	pkeyIndex uint16
	cmAddr    netip.Addr // by which rdma_cm may find the device, or invalid

	// spare marks an address that is used only if Config.Device names its index.
	spare bool
}

// inventory keeps the list of addresses, since making one is slower than making a connection.
var inventory struct {
	mu      sync.Mutex // guards the rest
	addrs   []ownAddress
	changes uint64 // the value of ibverbs.Changes before the list was made
	madeAt  time.Time
}

// ownAddresses returns the addresses that only selects, which are never none.
func ownAddresses(only settings.Devices) ([]ownAddress, error) {
	if err := ibverbs.WatchWithoutCM(); err != nil {
		return nil, err
	}
	inventory.mu.Lock()
	defer inventory.mu.Unlock()
	if inventory.changes == ibverbs.Changes() && time.Since(inventory.madeAt) < inventoryLife {
		if addrs := selected(inventory.addrs, only); len(addrs) > 0 {
			return addrs, nil
		}
	}
	inventory.addrs, inventory.changes, inventory.madeAt = nil, ibverbs.Changes(), time.Now()
	devices, err := cm.DevicesForVerbs()
	if err != nil {
		return nil, err
	}
	prefixes := interfacePrefixes()
	for _, d := range devices {
		for _, p := range d.Ports {
			dir := portDir{os.DirFS(fmt.Sprintf("/sys/class/infiniband/%s/ports/%d", d.Name, p.Number))}
			inventory.addrs = append(inventory.addrs, dir.addresses(d.Name, p, prefixes)...)
		}
	}
	if addrs := selected(inventory.addrs, only); len(addrs) > 0 {
		return addrs, nil
	}
	all, _ := cm.Devices() // it has just succeeded, and only serves the message
	return nil, errNoneSelected(only, all, selected(inventory.addrs, nil))
}

func selected(addrs []ownAddress, only settings.Devices) []ownAddress {
	return slices.DeleteFunc(slices.Clone(addrs), func(a ownAddress) bool {
		ok, byIndex := only.Selects(a.fullName, int(a.number), int(a.gidIndex))
		return !ok || a.spare && !byIndex
	})
}

// errNoneSelected explains why only, among all devices, selects none of usable.
func errNoneSelected(only settings.Devices, all []cm.Device, usable []ownAddress) error {
	if len(usable) == 0 {
		return fmt.Errorf("%w: no active port has a GID, or on InfiniBand a LID and a partition; see ibv_devinfo -v", fabric.ErrUnavailable)
	}
	why := "matches no usable port or GID"
	for _, d := range all {
		for _, p := range d.Ports {
			switch {
			case !only.SelectsPort(d.Name, p.Number):
			case d.IWARP:
				why = "is iWARP, which only rdma_cm can connect (use rdma://)"
			case !p.Active:
				why = "is down (state " + p.State + ")"
			}
		}
	}
	return fmt.Errorf("%w: the chosen device %v %s; this host has %s", fabric.ErrUnavailable, only, why, describe(addressesOf(usable)))
}

func addressesOf(own []ownAddress) []address {
	addrs := make([]address, len(own))
	for i, a := range own {
		addrs[i] = a.address
	}
	return addrs
}

// interfacePrefixes returns, for each IP address in this network namespace, how many bits
// of its GID name the subnet.
func interfacePrefixes() map[netip.Addr]uint8 {
	prefixes := map[netip.Addr]uint8{}
	addrs, _ := net.InterfaceAddrs() // without them the choice is only less informed
	for _, addr := range addrs {
		if p, err := netip.ParsePrefix(addr.String()); err == nil {
			prefixes[p.Addr()] = uint8(128 - p.Addr().BitLen() + p.Bits())
		}
	}
	return prefixes
}

// A portDir is a port's folder in sysfs.
type portDir struct{ fs.FS }

// read returns "" where the kernel has no value, which it says with an error.
func (dir portDir) read(name string) string {
	value, _ := fs.ReadFile(dir, name)
	return strings.TrimSpace(string(value))
}

func (dir portDir) number(name string) uint16 {
	n, _ := strconv.ParseUint(dir.read(name), 0, 16) // 0 is no LID and no P_Key
	return uint16(n)
}

// addresses returns the valid addresses of the port p of a device.
func (dir portDir) addresses(device string, p cm.Port, prefixes map[netip.Addr]uint8) []ownAddress {
	base := ownAddress{fullName: device, address: address{
		port:     port{printable(device[:min(len(device), maxDeviceName)]), uint8(p.Number)},
		megabits: uint32(p.Rate / 1e6),
	}}
	if len(p.Addrs) > 0 {
		base.cmAddr = p.Addrs[0]
	}
	var addrs []ownAddress
	if p.Transport == "InfiniBand" {
		addrs = dir.partitions(base)
	} else {
		addrs = markSpares(dir.gids(base), prefixes)
	}
	return slices.DeleteFunc(addrs, func(a ownAddress) bool { return a.check() != nil })
}

// partitions returns an address for each entry of an InfiniBand port's table of P_Keys.
func (dir portDir) partitions(a ownAddress) (addrs []ownAddress) {
	gid, _ := netip.ParseAddr(dir.read("gids/0")) // check refuses the zero that a failure leaves
	a.link, a.gid, a.prefixBits, a.lid = infiniBand, gid.As16(), 64, dir.number("lid")
	for a.pkeyIndex = 0; a.pkeyIndex < pkeysRead; a.pkeyIndex++ {
		a.pkey = dir.number("pkeys/" + strconv.Itoa(int(a.pkeyIndex)))
		addrs = append(addrs, a)
	}
	return addrs
}

// gids returns an address for each entry of a RoCE port's table of GIDs, which has holes.
func (dir portDir) gids(a ownAddress) (addrs []ownAddress) {
	for index := range gidsRead {
		gid, err := netip.ParseAddr(dir.read("gids/" + strconv.Itoa(index)))
		if err != nil || gid.IsUnspecified() {
			continue
		}
		a.link, a.gid, a.gidIndex, a.prefixBits = roceV1, gid.As16(), uint8(index), 128
		if dir.read("gid_attrs/types/"+strconv.Itoa(index)) == "RoCE v2" {
			a.link = roceV2
		}
		addrs = append(addrs, a)
	}
	return addrs
}

// markSpares sets the prefixes of a RoCE port's addresses, and marks the spare ones. The
// table also shows the GIDs of other containers, which serve only if ours has none. Of the
// GIDs that are not routable, one of each kind is enough.
func markSpares(addrs []ownAddress, prefixes map[netip.Addr]uint8) []ownAddress {
	anyOurs := slices.ContainsFunc(addrs, func(a ownAddress) bool { return prefixes[a.ip()] != 0 })
	for i := range addrs {
		a := &addrs[i]
		bits, ours := prefixes[a.ip()]
		if ours {
			a.prefixBits = bits
		}
		a.spare = anyOurs && !ours || a.reach() != routable &&
			slices.ContainsFunc(addrs[:i], func(b ownAddress) bool { return !b.spare && b.canTalkTo(a.address) })
	}
	return addrs
}
