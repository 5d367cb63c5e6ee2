package cm

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/Mellanox/rdmamap"

	"github.com/rdmanet/rdmanet/internal/os/ibverbs"
)

func readDevices() ([]Device, error) {
	names := rdmamap.GetRdmaDeviceList()
	if len(names) == 0 {
		// rdmamap reports a folder that it cannot read as an empty one.
		if _, err := os.ReadDir(rdmamap.RdmaClassDir); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, fmt.Errorf("list RDMA devices: %w", err)
		}
		return nil, nil
	}
	links, err := readLinks()
	if err != nil {
		return nil, err
	}
	return describeDevices(names, links)
}

func describeDevices(names []string, links []link) ([]Device, error) {
	var devices []Device
	for _, name := range slices.Sorted(slices.Values(names)) {
		device, err := describeDevice(name, links)
		if errors.Is(err, fs.ErrNotExist) {
			continue // removed since it was listed
		}
		if err != nil {
			return nil, fmt.Errorf("describe RDMA device %s: %w", name, err)
		}
		devices = append(devices, device)
	}
	return devices, nil
}

func describeDevice(name string, links []link) (Device, error) {
	dir := filepath.Join(rdmamap.RdmaClassDir, name)
	nodeType, err := os.ReadFile(filepath.Join(dir, "node_type"))
	if err != nil {
		return Device{}, err
	}
	// EFA is "unspecified", and Cisco's devices are "usNIC".
	kind := enumName(string(nodeType))
	device := Device{Name: name, IWARP: kind == "RNIC", reliable: kind == "RNIC" || kind == "CA"}
	device.driver, device.zeroGUID = readDriver(dir), readAttribute(dir, "node_guid") == "0000:0000:0000:0000"
	if device.driver == ibverbs.SIW {
		device.siwInterface = portDir(filepath.Join(dir, rdmamap.RdmaPortsdir, "1")).gidInterface(0)
	}
	for _, node := range rdmamap.GetRdmaCharDevices(name) {
		if strings.HasPrefix(filepath.Base(node), rdmamap.RdmaUverbsFilxPrefix) {
			device.nodes = append(device.nodes, node)
		}
	}
	for _, entry := range rdmamap.GetPorts(name) {
		if number, err := strconv.Atoi(entry); err == nil {
			port := portDir(filepath.Join(dir, rdmamap.RdmaPortsdir, entry)).describe(device, links)
			port.Number = number
			device.Ports = append(device.Ports, port)
		}
	}
	slices.SortFunc(device.Ports, func(a, b Port) int { return a.Number - b.Number })
	return device, nil
}

// readDriver identifies the device in dir without opening it. A software device
// has no PCI vendor, and describes itself.
func readDriver(dir string) ibverbs.Driver {
	switch readAttribute(dir, "node_desc") {
	case "rxe":
		return ibverbs.RXE
	case "Software iWARP stack":
		return ibverbs.SIW
	}
	return ibverbs.DriverOnPCI(dir)
}

// readAttribute returns a value in sysfs, or "" where the kernel has none to give,
// which it says with an error: for an unused GID, or the rate of a port with no cable.
func readAttribute(dir, name string) string {
	value, _ := os.ReadFile(filepath.Join(dir, name))
	return strings.TrimSpace(string(value))
}

// enumName returns the name in a sysfs value such as "4: ACTIVE".
func enumName(value string) string {
	_, name, _ := strings.Cut(value, ":")
	return strings.TrimSpace(name)
}

// A portDir is a port's folder in sysfs.
//
// It finds its own interfaces. rdmamap's look-up names no port, stops at the first
// device, takes a pod's eth0 for the host's, and matches IPoIB by the node's GUID,
// which a second port does not share.
type portDir string

func (dir portDir) read(name string) string { return readAttribute(string(dir), name) }

// gid returns an entry of the GID table. It is invalid past the table's end.
func (dir portDir) gid(index int) netip.Addr {
	gid, _ := netip.ParseAddr(dir.read("gids/" + strconv.Itoa(index)))
	return gid
}

func (dir portDir) gidInterface(index int) string {
	return dir.read("gid_attrs/ndevs/" + strconv.Itoa(index))
}

func (dir portDir) describe(device Device, links []link) Port {
	port := Port{State: enumName(dir.read("state"))}
	port.Active = strings.HasPrefix(port.State, "ACTIVE")
	rate, _, _ := strings.Cut(dir.read("rate"), " Gb/sec")
	if gigabits, err := strconv.ParseFloat(rate, 64); err == nil {
		port.Rate = int64(gigabits * 1e9)
	}

	var own []link
	switch {
	case !device.reliable:
		port.Transport = transportOther
	case device.IWARP:
		port.Transport, own = transportIWARP, dir.iwarpLinks(links)
	case dir.read("link_layer") == "InfiniBand":
		port.Transport, own = transportInfiniBand, dir.ipoibLinks(links)
	default:
		port.Transport, own = transportRoCE, dir.roceLinks(links)
	}
	var linkLocal []netip.Addr
	for _, l := range own {
		port.Interfaces = append(port.Interfaces, l.name)
		for _, addr := range l.addrs {
			switch {
			case !l.up:
			case addr.Is6() && addr.IsLinkLocalUnicast():
				linkLocal = append(linkLocal, addr.WithZone(l.name))
			default:
				port.Addrs = append(port.Addrs, addr)
			}
		}
	}
	port.Addrs = append(port.Addrs, linkLocal...)
	return port
}

// ipoibLinks returns the interfaces whose 20-byte hardware address ends in the
// port's GUID, as that of each of its partitions does.
func (dir portDir) ipoibLinks(links []link) (own []link) {
	gid := dir.gid(0).As16()
	for _, l := range links {
		if len(l.hardware) == 20 && bytes.Equal(l.hardware[12:], gid[8:]) {
			own = append(own, l)
		}
	}
	return own
}

// iwarpLinks returns the port's one interface and the VLANs on it. Its GID starts
// with the MAC address that the interface had when the device was made.
func (dir portDir) iwarpLinks(links []link) (own []link) {
	gid, name := dir.gid(0).As16(), dir.gidInterface(0)
	for _, l := range links {
		sameMAC := len(l.hardware) == 6 && bytes.Equal(l.hardware, gid[:6])
		if l.mayBe(name) || sameMAC && (l.name == name || name == "" || l.kind == "vlan") {
			own = append(own, l)
		}
	}
	return own
}

// roceLinks returns the interfaces in the port's GID table, each with only the
// addresses that the table holds for it: those are what rdma_cm looks for.
func (dir portDir) roceLinks(links []link) (own []link) {
	type entry struct {
		addr netip.Addr
		name string
	}
	sought := make(map[entry]bool)
	for _, l := range links {
		for _, addr := range l.addrs {
			if l.up && !addr.IsLoopback() {
				sought[entry{addr, l.name}] = true
			}
		}
	}
	// The table has up to 1,024 entries, with holes; stop once nothing is left to find.
	found := make(map[entry]bool)
	for index := 0; len(found) < len(sought); index++ {
		gid := dir.gid(index)
		if !gid.IsValid() {
			break
		}
		if gid.IsUnspecified() {
			continue
		}
		if e := (entry{gid.Unmap(), dir.gidInterface(index)}); sought[e] {
			found[e] = true
		}
	}
	name := dir.gidInterface(0)
	for _, l := range links {
		l.addrs = slices.DeleteFunc(slices.Clone(l.addrs), func(addr netip.Addr) bool { return !found[entry{addr, l.name}] })
		if len(l.addrs) > 0 || l.mayBe(name) {
			own = append(own, l)
		}
	}
	return own
}

func readCounters(device string, port int) (map[string]uint64, error) {
	if !slices.Contains(rdmamap.GetPorts(device), strconv.Itoa(port)) {
		return nil, fmt.Errorf("RDMA device %s has no port %d", device, port)
	}
	counters := make(map[string]uint64)
	// A driver may have either set without the other, and GetRdmaSysfsAllStats then drops one.
	for _, read := range []func(string, int) ([]rdmamap.RdmaStatEntry, error){rdmamap.GetRdmaSysfsStats, rdmamap.GetRdmaSysfsHwStats} {
		entries, err := read(device, port)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, fmt.Errorf("read counters of %s: %w", device, err)
		}
		for _, entry := range entries {
			counters[entry.Name] = entry.Value
		}
	}
	delete(counters, "lifespan") // a setting that lies among them
	return counters, nil
}
