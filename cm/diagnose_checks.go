package cm

import (
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"slices"
	"strings"

	"github.com/rdmanet/rdmanet/internal/os/ibverbs"
	"github.com/rdmanet/rdmanet/internal/os/memlock"
	"github.com/rdmanet/rdmanet/internal/transport/fabric"
)

const (
	cmNode     = "/dev/infiniband/rdma_cm"
	cmClass    = "/sys/class/misc/rdma_cm"
	coreClass  = "/sys/class/infiniband"
	verbsClass = "/sys/class/infiniband_verbs"

	useSoft = "use soft:// at both ends, which needs no RDMA device"

	// ampleLockLimit is Linux's default, and holds over a hundred trunks.
	ampleLockLimit = 8 << 20
)

// An exam is one run of the checks. A host may have several devices of which
// only one is meant for this process, so a check drops the devices or ports that
// do not pass it, and fails only if that leaves none.
type exam struct {
	*host
	forVerbs bool // the checks are for the network "verbs"

	all    []Device
	usable []Device
}

// findings yields the outcome of each check, the most basic first.
func (e *exam) findings(yield func(*finding) bool) {
	loadErr := e.load()
	built := !errors.Is(loadErr, ibverbs.ErrNoCgo) && !errors.Is(loadErr, ibverbs.ErrNotLinux)
	always := func() bool { return true }
	onLinux := func() bool { return !errors.Is(loadErr, ibverbs.ErrNotLinux) }
	anyLeft := func() bool { return len(e.usable) > 0 }
	for _, c := range []struct {
		name    string
		applies func() bool
		run     func() *finding
	}{
		{"build", always, func() *finding { return checkBuild(loadErr) }},
		{"devices", onLinux, e.checkDevices},
		{"libraries", func() bool { return built }, func() *finding { return checkLibraries(loadErr) }},
		{"modules", anyLeft, e.checkModules},
		{"nodes", anyLeft, e.checkNodes},
		{"providers", func() bool { return anyLeft() && loadErr == nil }, e.checkProviders},
		{"ports", anyLeft, e.checkPorts},
		{"addresses", func() bool { return anyLeft() && !e.forVerbs }, e.checkAddresses},
		{"memlock", onLinux, e.checkMemlock},
	} {
		if c.applies() {
			f := c.run()
			if f.Failed && slices.Contains([]string{"devices", "modules", "nodes", "addresses"}, c.name) {
				f = e.suggestVerbs(f)
			}
			if f.Check = c.name; !yield(f) {
				return
			}
		}
	}
}

// suggestVerbs adds the network "verbs" to the advice of a failure that it would not have.
func (e *exam) suggestVerbs(f *finding) *finding {
	if !e.forVerbs {
		if _, err := e.devicesForVerbs(); err == nil {
			f.Advice += "; or use verbs:// at both ends, which meets the peer over TCP at any address, and needs no rdma_cm"
		}
	}
	return f
}

// complete runs the checks up to the first failure, which it returns.
func (e *exam) complete() *finding {
	for f := range e.findings {
		if f.Failed {
			return f
		}
	}
	return nil
}

func checkBuild(loadErr error) *finding {
	switch {
	case errors.Is(loadErr, ibverbs.ErrWindows):
		return failed(loadErr.Error(),
			"use soft:// at both ends, or tcp://; on InfiniBand both run over IPoIB, so dial the address of the peer's IPoIB interface").causedBy(loadErr)
	case errors.Is(loadErr, ibverbs.ErrNotLinux):
		return failed(loadErr.Error(), useSoft).causedBy(loadErr)
	case errors.Is(loadErr, ibverbs.ErrNoCgo):
		return failed(loadErr.Error(), "rebuild it with CGO_ENABLED=1 and a C compiler, or "+useSoft).causedBy(loadErr)
	}
	return passed("Linux, with cgo")
}

func checkLibraries(loadErr error) *finding {
	if loadErr != nil {
		return failed(loadErr.Error(),
			"install librdmacm1 and ibverbs-providers (Red Hat: librdmacm and libibverbs)",
			"apt-get install librdmacm1 ibverbs-providers").causedBy(loadErr)
	}
	return passed("libibverbs and librdmacm are loaded")
}

func (e *exam) checkDevices() *finding {
	var err error
	if e.all, err = e.devices(); err != nil {
		return failed(fmt.Sprintf("cannot look for RDMA devices (%v)", err),
			"let this process read /sys and open netlink sockets").causedBy(err)
	}
	if len(e.all) == 0 {
		detail := "no RDMA device on this host"
		if !e.exists(coreClass) {
			detail += " (the kernel's RDMA core is not loaded, or /sys is not mounted)"
		}
		return failed(detail, useSoft+", or load your card's RDMA driver, or set up rxe or siw", e.softDeviceCommands()...)
	}
	e.usable = slices.DeleteFunc(slices.Clone(e.all), func(d Device) bool { return !d.reliable })
	if len(e.usable) == 0 {
		return failed("no reliable connections (RC) on "+deviceNames(e.all),
			"devices such as EFA and usNIC cannot be used; use tcp://, or "+useSoft)
	}
	first := e.usable[0].Name
	if e.forVerbs {
		if e.usable = slices.DeleteFunc(e.usable, func(d Device) bool { return d.IWARP }); len(e.usable) == 0 {
			return failed(first+" is an iWARP device, whose connections only rdma_cm can make", "use rdma:// in place of verbs://")
		}
		return passed(deviceNames(e.usable))
	}
	// librdmacm takes a node GUID of zero to mean that an ID has no device.
	if e.usable = slices.DeleteFunc(e.usable, func(d Device) bool { return d.zeroGUID }); len(e.usable) == 0 {
		return failed("the node GUID of "+first+" is zero, so librdmacm cannot use it",
			"it is probably a new virtual function: on the host, give it a node GUID (InfiniBand) or a MAC address (RoCE), then unbind and bind its driver",
			"ip link set PARENT vf NUMBER node_guid GUID  # InfiniBand", "ip link set PARENT vf NUMBER mac ADDRESS  # or else RoCE")
	}
	return passed(deviceNames(e.usable))
}

// softDeviceCommands puts a software device on the interface of the default route.
func (e *exam) softDeviceCommands() []string {
	name, err := e.routeInterface(netip.AddrFrom4([4]byte{198, 51, 100, 1})) // reserved, so no better route leads there
	if err != nil {
		name = "INTERFACE"
	}
	return softDeviceOn(name)
}

func softDeviceOn(name string) []string {
	return []string{
		fmt.Sprintf("modprobe -a rdma_ucm rdma_rxe && rdma link add rxe_%s type rxe netdev %[1]s  # Soft-RoCE", name),
		fmt.Sprintf("modprobe -a rdma_ucm siw && rdma link add siw_%s type siw netdev %[1]s  # or else SoftiWARP", name),
	}
}

func (e *exam) checkModules() *finding {
	modules, loaded := []struct{ name, class string }{{"ib_uverbs", verbsClass}, {"rdma_ucm", cmClass}}, "ib_uverbs and rdma_ucm are loaded"
	if e.forVerbs {
		modules, loaded = modules[:1], "ib_uverbs is loaded"
	}
	for _, module := range modules {
		if !e.exists(module.class) {
			e.usable = nil
			return failed("kernel module "+module.name+" is not loaded",
				"run `modprobe -a ib_uverbs rdma_ucm` on the host", "modprobe -a ib_uverbs rdma_ucm")
		}
	}
	return passed(loaded)
}

func (e *exam) checkNodes() *finding {
	var opened []string
	if !e.forVerbs {
		if err := e.open(cmNode); err != nil {
			e.usable = nil
			return nodeFailure(cmNode, err)
		}
		opened = append(opened, cmNode)
	}
	var failure *finding
	e.usable = slices.DeleteFunc(e.usable, func(d Device) bool {
		node, err := "for "+d.Name, fs.ErrNotExist
		if len(d.nodes) > 0 {
			node, err = d.nodes[0], e.open(d.nodes[0])
		}
		if err == nil {
			opened = append(opened, node)
		} else if failure == nil || errors.Is(failure, fs.ErrNotExist) {
			failure = nodeFailure(node, err) // a node that is present says more than one that is not
		}
		return err != nil
	})
	if len(e.usable) == 0 {
		return failure
	}
	return passed("can open " + strings.Join(opened, ", "))
}

func nodeFailure(node string, err error) *finding {
	const inContainer = "in a container, pass the devices in (docker run --device /dev/infiniband, or Kubernetes' RDMA device plugin)"
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return failed("no device node "+node, inContainer+"; on a host, have udev make it",
			"udevadm trigger --action=add --subsystem-match=infiniband_verbs --subsystem-match=misc").causedBy(err)
	case errors.Is(err, fs.ErrPermission):
		return failed("no permission to open "+node, "let this user read and write it; "+inContainer,
			"chmod a+rw "+node).causedBy(err)
	}
	return failed(fmt.Sprintf("cannot use a device node (%v)", err), "see what the driver says in dmesg").causedBy(err)
}

func (e *exam) checkProviders() *finding {
	known, err := e.verbsDevices()
	candidates := deviceNames(e.usable)
	e.usable = slices.DeleteFunc(e.usable, func(d Device) bool { return !slices.Contains(known, d.Name) })
	switch {
	case err != nil:
		return failed(fmt.Sprintf("libibverbs cannot list the devices (%v)", err), "see what ibv_devices says").causedBy(err)
	case len(e.usable) == 0:
		return failed("libibverbs has no provider plug-in for "+candidates,
			"install ibverbs-providers (Red Hat: libibverbs), or the card vendor's package, and restart this program",
			"apt-get install ibverbs-providers")
	}
	return passed("libibverbs drives " + deviceNames(e.usable))
}

// keepPorts drops the ports for which check returns a failure, and the devices
// left without ports. If nothing is left, it returns the most telling failure.
func (e *exam) keepPorts(check func(Device, Port) *finding) *finding {
	failure := failed("no port on "+deviceNames(e.usable), "check that /sys is mounted whole")
	var kept []Device
	best := -1
	for _, d := range e.usable {
		d.Ports = slices.DeleteFunc(slices.Clone(d.Ports), func(p Port) bool {
			f := check(d, p)
			// The port that someone has begun to set up is the one they mean.
			if rank := len(p.Interfaces) + len(p.Addrs); f != nil && rank > best {
				failure, best = f, rank
			}
			return f != nil
		})
		if len(d.Ports) > 0 {
			kept = append(kept, d)
		}
	}
	if e.usable = kept; len(kept) > 0 {
		return nil
	}
	return failure
}

func (e *exam) checkPorts() *finding {
	if f := e.keepPorts(portDown); f != nil {
		return f
	}
	var active []string
	for _, d := range e.usable {
		for _, p := range d.Ports {
			active = append(active, fmt.Sprintf("%s (%s, %g Gb/s)", portName(d, p), p.Transport, float64(p.Rate)/1e9))
		}
	}
	return passed("active: " + strings.Join(active, ", "))
}

func portDown(d Device, p Port) *finding {
	if p.Active {
		return nil
	}
	detail := fmt.Sprintf("RDMA port %s is down (state %s)", portName(d, p), p.State)
	switch {
	case p.Transport == transportInfiniBand && (p.State == "INIT" || p.State == "ARMED"):
		return failed(detail, "it has a link, but no subnet manager has set it up: run one on a switch or on one host", "systemctl start opensm")
	case p.Transport != transportInfiniBand && len(p.Interfaces) > 0:
		return failed(detail, "bring "+p.Interfaces[0]+" up, and check the cable and the switch", "ip link set "+p.Interfaces[0]+" up")
	}
	return failed(detail, "check the cable and the switch")
}

func (e *exam) checkAddresses() *finding {
	if f := e.keepPorts(portWithoutAddress); f != nil {
		return f
	}
	for _, d := range e.usable {
		for _, p := range d.Ports {
			if p.Addrs[0].Zone() == "" {
				return passed(addresses(e.usable))
			}
		}
	}
	name := e.usable[0].Ports[0].Addrs[0].Zone()
	return warning("only link-local addresses: "+addresses(e.usable),
		"peers must dial these with a zone; give "+name+" an ordinary IP address", addAddress(name)...)
}

func portWithoutAddress(d Device, p Port) *finding {
	detail := "no IP address on RDMA port " + portName(d, p)
	switch {
	case len(p.Addrs) > 0:
		return nil
	case len(p.Interfaces) > 0:
		return failed(detail, "give its interface "+p.Interfaces[0]+" one, and bring it up", addAddress(p.Interfaces[0])...)
	case p.Transport == transportInfiniBand:
		return failed(detail, "rdma_cm needs IPoIB: load ib_ipoib and give the new interface an address; a container needs such an interface of its own, or the host's network",
			append([]string{"modprobe ib_ipoib"}, addAddress("ib0")...)...)
	}
	return failed(detail, "its interface is not in this network namespace: use the host's network, or attach a secondary one (macvlan, SR-IOV)")
}

func addAddress(name string) []string {
	return []string{"ip address add ADDRESS/PREFIX dev " + name, "ip link set " + name + " up"}
}

func (e *exam) checkMemlock() *finding {
	limit, limited := e.lockLimit()
	if !limited {
		return passed("locked memory is not limited")
	}
	const command = "prlimit --memlock=unlimited --pid $$"
	each, first := trunkBytes(e.usable)
	detail := fmt.Sprintf("RLIMIT_MEMLOCK is %s, and each trunk needs %s", memlock.Size(limit), memlock.Size(each))
	if each > fabric.RingSize {
		detail += " with its queues"
	}
	switch {
	case limit < first:
		if first > each {
			detail += ", and the first " + memlock.Size(first)
		}
		return failed("too little locked memory: "+detail, memlock.Remedy, command)
	case limit < ampleLockLimit:
		return warning(detail, "few trunks fit, and they cannot grow to full speed: "+memlock.Remedy, command)
	}
	return passed(fmt.Sprintf("%s; busy ones together grow into %s", detail, memlock.Size(limit/8*3)))
}

// trunkBytes returns what each idle trunk pins, and the least that a
// single one needs, on the one of devices that needs least.
func trunkBytes(devices []Device) (each, first int64) {
	for i, d := range devices {
		need := d.driver.FirstConnectionBytes(fabric.SendDepth, fabric.RecvDepth)
		if d.driver == ibverbs.OtherDriver || d.driver == ibverbs.BNXT {
			need = 0 // an estimate is no reason to refuse to try
		}
		if i == 0 || need < first {
			each, first = d.driver.ConnectionBytes(fabric.SendDepth, fabric.RecvDepth), need
		}
	}
	return fabric.RingSize + each, fabric.RingSize + first
}

func portName(d Device, p Port) string { return fmt.Sprintf("%s/%d", d.Name, p.Number) }

func deviceNames(devices []Device) string {
	names := make([]string, len(devices))
	for i, d := range devices {
		names[i] = d.Name
	}
	return strings.Join(names, ", ")
}

// addresses lists the addresses of devices, with the link-local ones only for a
// port that has no others.
func addresses(devices []Device) string {
	var list []string
	for _, d := range devices {
		for _, p := range d.Ports {
			for _, addr := range p.Addrs {
				if addr.Zone() == "" || p.Addrs[0].Zone() != "" {
					list = append(list, fmt.Sprintf("%s (%s)", addr, d.Name))
				}
			}
		}
	}
	return strings.Join(list, ", ")
}
