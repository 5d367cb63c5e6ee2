package cm

import (
	"errors"
	"io/fs"
	"net/netip"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/rdmanet/rdmanet/internal/os/ibverbs"
	"github.com/rdmanet/rdmanet/internal/transport/fabric"
)

// A fakeHost is healthy until a test breaks it.
type fakeHost struct {
	loadErr   error
	devices   []Device
	providers []string
	missing   string           // a path
	openErr   map[string]error // by node
	lockLimit int64
	iface     string // of every route and address
	routeErr  error
}

func fakeDevice(name, iface, addr string) Device {
	return Device{Name: name, reliable: true, driver: ibverbs.RXE, nodes: []string{"/dev/" + name}, Ports: []Port{{
		Number: 1, Transport: transportRoCE, Active: true, State: "ACTIVE",
		Interfaces: []string{iface}, Addrs: []netip.Addr{netip.MustParseAddr(addr)},
	}}}
}

func newFakeHost() *fakeHost {
	return &fakeHost{devices: []Device{fakeDevice("dev0", "net0", "192.0.2.1")}, providers: []string{"dev0", "dev1"},
		openErr: map[string]error{}, lockLimit: 8 << 20, iface: "net0"}
}

func (f *fakeHost) port() *Port { return &f.devices[0].Ports[0] }

func (f *fakeHost) host() *host {
	return &host{
		load:           func() error { return f.loadErr },
		devices:        func() ([]Device, error) { return f.devices, nil },
		verbsDevices:   func() ([]string, error) { return f.providers, nil },
		exists:         func(path string) bool { return path != f.missing },
		open:           func(path string) error { return f.openErr[path] },
		lockLimit:      func() (int64, bool) { return f.lockLimit, true },
		routeInterface: func(netip.Addr) (string, error) { return f.iface, f.routeErr },
		interfaceOf:    func(netip.Addr) (string, error) { return f.iface, nil },
	}
}

func wantUnavailable(t *testing.T, err error, parts ...string) {
	t.Helper()
	if !errors.Is(err, fabric.ErrUnavailable) {
		t.Fatalf("%v does not match ErrUnavailable", err)
	}
	for _, part := range parts {
		if !strings.Contains(err.Error(), part) {
			t.Errorf("%q lacks %q", err, part)
		}
	}
}

var somePeer = netip.MustParseAddr("198.51.100.7")

func TestEachFaultHasItsOwnDiagnosis(t *testing.T) {
	for _, c := range []struct {
		check, cause, remedy string
		spoil                func(*fakeHost)
	}{
		{"build", "only on Linux", "soft://", func(f *fakeHost) { f.loadErr = ibverbs.ErrNotLinux }},
		{"build", "NetworkDirect is not supported", "IPoIB", func(f *fakeHost) { f.loadErr = ibverbs.ErrWindows }},
		{"build", "without cgo", "CGO_ENABLED=1", func(f *fakeHost) { f.loadErr = ibverbs.ErrNoCgo }},
		{"libraries", "cannot load the RDMA libraries", "librdmacm1", func(f *fakeHost) { f.loadErr = ibverbs.ErrNoLibrary }},
		{"devices", "no RDMA device on this host;", "soft://", func(f *fakeHost) { f.devices = nil }},
		{"devices", "RDMA core is not loaded", "soft://", func(f *fakeHost) { f.devices, f.missing = nil, coreClass }},
		{"devices", "no reliable connections (RC) on dev0", "EFA", func(f *fakeHost) { f.devices[0].reliable = false }},
		{"modules", "module rdma_ucm is not", "modprobe", func(f *fakeHost) { f.missing = cmClass }},
		{"modules", "module ib_uverbs is not", "modprobe", func(f *fakeHost) { f.missing = verbsClass }},
		{"nodes", "no device node " + cmNode, "--device", func(f *fakeHost) { f.openErr[cmNode] = fs.ErrNotExist }},
		{"nodes", "no device node for dev0", "udev", func(f *fakeHost) { f.devices[0].nodes = nil }},
		{"nodes", "no permission to open /dev/dev0", "read and write", func(f *fakeHost) { f.openErr["/dev/dev0"] = fs.ErrPermission }},
		{"providers", "no provider plug-in for dev0", "ibverbs-providers", func(f *fakeHost) { f.providers = nil }},
		{"ports", "dev0/1 is down (state DOWN)", "bring net0 up", func(f *fakeHost) { f.port().Active, f.port().State = false, "DOWN" }},
		{"ports", "state INIT", "subnet manager", func(f *fakeHost) { *f.port() = Port{Transport: transportInfiniBand, State: "INIT"} }},
		{"addresses", "no IP address on RDMA port dev0/1", "interface net0", func(f *fakeHost) { f.port().Addrs = nil }},
		{"addresses", "no IP address", "IPoIB", func(f *fakeHost) { *f.port() = Port{Transport: transportInfiniBand, Active: true} }},
		{"addresses", "no IP address", "network namespace", func(f *fakeHost) { f.port().Addrs, f.port().Interfaces = nil, nil }},
		{"memlock", "is 16 KiB, and each trunk needs 36 KiB;", "ulimit -l", func(f *fakeHost) { f.lockLimit = 16 << 10 }},
		{"memlock", "with its queues, and the first", "ulimit -l", func(f *fakeHost) { f.lockLimit, f.devices[0].driver = 64<<10, ibverbs.MLX5 }},
		{"devices", "node GUID of dev0 is zero", "virtual function", func(f *fakeHost) { f.devices[0].zeroGUID = true }},
	} {
		t.Run(c.cause, func(t *testing.T) {
			f := newFakeHost()
			c.spoil(f)
			h := f.host()
			for _, err := range []error{h.available(), h.routeError(somePeer), h.bindError(somePeer)} {
				wantUnavailable(t, err, c.cause, c.remedy)
			}
			failures := slices.DeleteFunc(h.diagnose([]netip.Addr{somePeer}), func(f Finding) bool { return !f.Failed })
			if len(failures) != 1 || failures[0].Check != c.check {
				t.Errorf("failures are %+v; want only %s", failures, c.check)
			}
		})
	}
}

func TestWarningsLeaveRDMAAvailable(t *testing.T) {
	f := newFakeHost()
	f.lockLimit, f.port().Addrs = 64<<10, []netip.Addr{netip.MustParseAddr("fe80::1%net0")}
	if err := f.host().available(); err != nil {
		t.Error(err)
	}
	var warned []string
	for _, finding := range f.host().diagnose(nil) {
		if finding.Advice != "" {
			warned = append(warned, finding.Check)
		}
	}
	if want := []string{"addresses", "memlock"}; !slices.Equal(warned, want) {
		t.Errorf("warnings for %v; want %v", warned, want)
	}
}

func TestDiagnoseReportsIndependentFaultsTogether(t *testing.T) {
	f := newFakeHost()
	f.devices, f.loadErr, f.lockLimit = nil, ibverbs.ErrNoLibrary, 0
	failures := slices.DeleteFunc(f.host().diagnose(nil), func(f Finding) bool { return !f.Failed })
	if len(failures) != 3 {
		t.Fatalf("failures are %+v; want devices, libraries and memlock", failures)
	}
	commands := strings.Join(failures[0].Commands, "\n")
	if !strings.Contains(commands, "type rxe netdev net0") || !strings.Contains(commands, "type siw netdev net0") {
		t.Errorf("commands for a host without devices:\n%s", commands)
	}
}

func TestRouteAndBindErrors(t *testing.T) {
	f := newFakeHost()
	f.devices = append(f.devices, fakeDevice("dev1", "net1", "203.0.113.1"))
	f.openErr["/dev/dev1"] = fs.ErrNotExist // as in a pod that was given only dev0
	h := f.host()
	if err := h.available(); err != nil {
		t.Fatalf("one good device is not enough: %v", err)
	}
	wantUnavailable(t, h.routeError(somePeer), "rdma_cm found no device", "192.0.2.1 (dev0)")
	wantUnavailable(t, h.bindError(somePeer), "rdma_cm found no device", "192.0.2.1 (dev0)")

	f.iface = "eth0"
	wantUnavailable(t, h.routeError(somePeer), "198.51.100.7 leaves through eth0, which has no RDMA device", "192.0.2.1 (dev0)")
	wantUnavailable(t, h.bindError(somePeer), "198.51.100.7 is on eth0, which has no RDMA device", "192.0.2.1 (dev0)")
	if err := h.routeError(somePeer); strings.Contains(err.Error(), "203.0.113.1") {
		t.Errorf("%q offers the address of a device that cannot be opened", err)
	}

	f.iface = "net1"
	wantUnavailable(t, h.routeError(somePeer), "leaves through net1: no device node /dev/dev1")
	f.devices[1].zeroGUID = true
	wantUnavailable(t, h.routeError(somePeer), "leaves through net1: the node GUID of dev1 is zero")

	f.iface, f.routeErr = "", syscall.ENETUNREACH
	wantUnavailable(t, h.bindError(somePeer), "not an address of this host")
	if err := h.bindError(somePeer); !errors.Is(err, syscall.EADDRNOTAVAIL) {
		t.Errorf("%v does not match EADDRNOTAVAIL", err)
	}
	wantUnavailable(t, h.routeError(somePeer), "no route to 198.51.100.7")
	if err := h.routeError(somePeer); !errors.Is(err, syscall.ENETUNREACH) {
		t.Errorf("%v does not match ENETUNREACH", err)
	}
}

func TestRealHostAgreesWithItself(t *testing.T) {
	healthy := !slices.ContainsFunc(Diagnose(), func(f Finding) bool { return f.Failed })
	if err := Available(); healthy != (err == nil) {
		t.Errorf("Available says %v, and Diagnose %+v", err, Diagnose())
	}
	wantUnavailable(t, RouteError(somePeer))
	wantUnavailable(t, BindError(somePeer))
}

func TestVerbsNeedsLessThanRDMACM(t *testing.T) {
	for name, spoil := range map[string]func(*fakeHost){
		"no IPoIB":    func(f *fakeHost) { *f.port() = Port{Number: 1, Transport: transportInfiniBand, Active: true} },
		"no rdma_ucm": func(f *fakeHost) { f.missing = cmClass },
		"no node":     func(f *fakeHost) { f.openErr[cmNode] = fs.ErrNotExist },
		"zero GUID":   func(f *fakeHost) { f.devices[0].zeroGUID = true },
	} {
		t.Run(name, func(t *testing.T) {
			f := newFakeHost()
			spoil(f)
			wantUnavailable(t, f.host().available(), "use verbs://")
			if devices, err := f.host().devicesForVerbs(); err != nil || len(devices) != 1 {
				t.Errorf("verbs has %v, %v", devices, err)
			}

			f.devices[0].IWARP = true
			_, err := f.host().devicesForVerbs()
			wantUnavailable(t, err, "dev0 is an iWARP device", "rdma://")
			if err := f.host().available(); strings.Contains(err.Error(), "verbs://") {
				t.Errorf("on iWARP: %v", err)
			}
		})
	}
}

func TestRouteWithoutADeviceSuggestsVerbs(t *testing.T) {
	f := newFakeHost()
	f.iface = "eth9"
	wantUnavailable(t, f.host().routeError(somePeer), "eth9, which has no RDMA device", "use verbs://")
}
