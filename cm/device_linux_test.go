package cm

import (
	"encoding/hex"
	"fmt"
	"maps"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/Mellanox/rdmamap"

	"github.com/rdmanet/rdmanet/internal/os/ibverbs"
)

// fakeSysfs points rdmamap at a class folder with these files, named DEVICE/PATH.
func fakeSysfs(t *testing.T, files map[string]string) {
	t.Helper()
	root := t.TempDir()
	for dir, name := range map[*string]string{&rdmamap.RdmaClassDir: "class", &rdmamap.RdmaUverbsDir: "verbs"} {
		old := *dir
		t.Cleanup(func() { *dir = old })
		*dir = filepath.Join(root, name)
	}
	must := func(err error) {
		t.Helper()
		if err != nil && !os.IsExist(err) {
			t.Fatal(err)
		}
	}
	for name, content := range files {
		path := filepath.Join(root, "devices", name)
		device, _, _ := strings.Cut(name, "/")
		must(os.MkdirAll(filepath.Dir(path), 0o755))
		must(os.WriteFile(path, []byte(content+"\n"), 0o644))
		must(os.MkdirAll(rdmamap.RdmaClassDir, 0o755))
		must(os.Symlink(filepath.Join(root, "devices", device), filepath.Join(rdmamap.RdmaClassDir, device)))
	}
}

func fakeLink(name, kind, hardware string, addrs ...string) link {
	l := link{name: name, kind: kind, up: true}
	l.hardware, _ = hex.DecodeString(hardware)
	for _, addr := range addrs {
		l.addrs = append(l.addrs, netip.MustParseAddr(addr))
	}
	return l
}

func TestDescribeDevices(t *testing.T) {
	const unused = "0000:0000:0000:0000:0000:0000:0000:0000"
	roce := map[string]string{
		"d/node_type":                 "1: CA",
		"d/ports/1/state":             "4: ACTIVE",
		"d/ports/1/rate":              "400 Gb/sec (4X NDR)",
		"d/ports/1/link_layer":        "Ethernet",
		"d/ports/1/gids/0":            "fe80:0000:0000:0000:0000:0000:0000:0001",
		"d/ports/1/gid_attrs/ndevs/0": "eth0",
		"d/ports/1/gids/1":            "0000:0000:0000:0000:0000:ffff:c000:0201",
		"d/ports/1/gid_attrs/ndevs/1": "eth0",
		"d/ports/1/gids/2":            unused,
		"d/ports/1/gids/3":            "0000:0000:0000:0000:0000:ffff:c000:0209",
		"d/ports/1/gid_attrs/ndevs/3": "net1",
	}
	iwarp := map[string]string{
		"d/node_type":                 "4: RNIC",
		"d/ports/1/state":             "4: ACTIVE",
		"d/ports/1/rate":              "2.5 Gb/sec (1X SDR)",
		"d/ports/1/link_layer":        "Ethernet",
		"d/ports/1/gids/0":            "0200:0000:0001:0000:0000:0000:0000:0000",
		"d/ports/1/gid_attrs/ndevs/0": "eth0",
	}
	const ipoib = "80000208fe80000000000000"
	for _, c := range []struct {
		name  string
		files map[string]string
		links []link
		want  string
	}{
		{"RoCE has what is in its GID table", roce,
			[]link{fakeLink("eth0", "device", "", "fe80::1", "192.0.2.1", "192.0.2.7"), fakeLink("eth1", "device", "", "10.0.0.1")},
			"[{1 RoCE true ACTIVE 400000000000 [eth0] [192.0.2.1 fe80::1%eth0]}]"},
		{"RoCE without an address keeps its interface", roce,
			[]link{fakeLink("eth0", "device", "")},
			"[{1 RoCE true ACTIVE 400000000000 [eth0] []}]"},
		{"RoCE in a pod, past a hole in the table", roce,
			[]link{fakeLink("eth0", "veth", "", "10.0.0.1"), fakeLink("net1", "macvlan", "", "192.0.2.9")},
			"[{1 RoCE true ACTIVE 400000000000 [net1] [192.0.2.9]}]"},
		{"iWARP serves VLANs but not bridges", iwarp,
			[]link{fakeLink("eth0", "device", "020000000001", "192.0.2.1"), fakeLink("eth0.5", "vlan", "020000000001", "10.5.0.1"),
				fakeLink("br0", "bridge", "020000000001", "10.0.0.1")},
			"[{1 iWARP true ACTIVE 2500000000 [eth0 eth0.5] [192.0.2.1 10.5.0.1]}]"},
		{"a pod's eth0 is not iWARP's", iwarp,
			[]link{fakeLink("eth0", "veth", "020000000099", "10.0.0.1")},
			"[{1 iWARP true ACTIVE 2500000000 [] []}]"},
		{"IPoIB on a second port, with a partition", map[string]string{
			"d/node_type":          "1: CA",
			"d/ports/1/state":      "2: INIT",
			"d/ports/1/link_layer": "InfiniBand",
			"d/ports/1/gids/0":     "fe80:0000:0000:0000:0002:c903:0000:0001",
			"d/ports/2/state":      "4: ACTIVE",
			"d/ports/2/rate":       "56 Gb/sec (4X FDR)",
			"d/ports/2/link_layer": "InfiniBand",
			"d/ports/2/gids/0":     "fe80:0000:0000:0000:0002:c903:0000:0002",
		}, []link{fakeLink("ib1", "ipoib", ipoib+"0002c90300000002", "192.0.2.1"), fakeLink("ib1.8001", "ipoib", ipoib+"0002c90300000002", "10.1.0.1")},
			"[{1 InfiniBand false INIT 0 [] []} {2 InfiniBand true ACTIVE 56000000000 [ib1 ib1.8001] [192.0.2.1 10.1.0.1]}]"},
		{"EFA", map[string]string{"d/node_type": "7: unspecified", "d/ports/1/state": "4: ACTIVE"}, nil,
			"[{1 other true ACTIVE 0 [] []}]"},
	} {
		t.Run(c.name, func(t *testing.T) {
			fakeSysfs(t, c.files)
			devices, err := describeDevices([]string{"d", "removed"}, c.links)
			if err != nil || len(devices) != 1 {
				t.Fatalf("got %v, %v; want one device", devices, err)
			}
			d := devices[0]
			if got := fmt.Sprint(d.Ports); got != c.want {
				t.Errorf("ports:\n got %s\nwant %s", got, c.want)
			}
			if d.IWARP != strings.Contains(c.want, "iWARP") || d.reliable == (c.name == "EFA") {
				t.Errorf("IWARP is %v and reliable is %v", d.IWARP, d.reliable)
			}
		})
	}
}

func TestDriverAndGUID(t *testing.T) {
	for _, c := range []struct {
		file, content string
		driver        ibverbs.Driver
		zeroGUID      bool
	}{
		{"device/vendor", "0x15b3", ibverbs.MLX5, false},
		{"device/vendor", "0x8086", ibverbs.IRDMA, false},
		{"node_desc", "Software iWARP stack", ibverbs.SIW, false},
		{"node_guid", "0002:c903:0000:0001", ibverbs.OtherDriver, false},
		{"node_guid", "0000:0000:0000:0000", ibverbs.OtherDriver, true},
	} {
		fakeSysfs(t, map[string]string{"d/node_type": "1: CA", "d/" + c.file: c.content})
		if d, err := describeDevice("d", nil); err != nil || d.driver != c.driver || d.zeroGUID != c.zeroGUID {
			t.Errorf("%+v: got %+v, %v", c, d, err)
		}
	}
}

func TestDevicesTellsNoneFromUnreadable(t *testing.T) {
	fakeSysfs(t, nil)
	if devices, err := Devices(); devices != nil || err != nil {
		t.Errorf("without a class folder: got %v, %v", devices, err)
	}
	if err := os.WriteFile(rdmamap.RdmaClassDir, nil, 0o644); err != nil {
		t.Fatal(err)
	}
	if _, err := Devices(); err == nil {
		t.Error("no error for a class folder that cannot be listed")
	}
}

func TestCounters(t *testing.T) {
	fakeSysfs(t, map[string]string{
		"d/ports/1/counters/symbol_error": "3",
		"d/ports/2/hw_counters/send_err":  "4",
		"d/ports/2/hw_counters/lifespan":  "10",
		"d/ports/3/state":                 "4: ACTIVE",
	})
	d := Device{Name: "d"}
	for port, want := range map[int]map[string]uint64{1: {"symbol_error": 3}, 2: {"send_err": 4}, 3: {}} {
		if got, err := d.Counters(port); err != nil || !maps.Equal(got, want) {
			t.Errorf("port %d: got %v, %v; want %v", port, got, err, want)
		}
	}
	if _, err := d.Counters(4); err == nil {
		t.Error("no error for a port that does not exist")
	}
}
