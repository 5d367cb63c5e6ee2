package meeting

import (
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/rdmanet/rdmanet/cm"
	"github.com/rdmanet/rdmanet/internal/settings"
	"github.com/rdmanet/rdmanet/internal/transport/fabric"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func devices(t *testing.T, text string) settings.Devices {
	only, err := settings.ParseDevices(text)
	must(t, err)
	return only
}

func sysfs(files map[string]string) portDir {
	dir := fstest.MapFS{}
	for name, text := range files {
		dir[name] = &fstest.MapFile{Data: []byte(text + "\n")}
	}
	return portDir{dir}
}

func TestRoCEGIDs(t *testing.T) {
	const v1, v2 = "IB/RoCE v1", "RoCE v2"
	files := map[string]string{}
	for index, entry := range map[int][2]string{
		0: {"fe80::1", v1}, 1: {"fe80::1", v2},
		2: {"::", ""}, // a hole
		4: {"::ffff:10.0.0.1", v1}, 5: {"::ffff:10.0.0.1", v2},
		6: {"fe80::2", v1}, 7: {"fe80::2", v2}, // a VLAN's
		9:   {"::ffff:10.9.0.1", v2}, // another container's
		200: {"2001:db8::1", v2},
		256: {"2001:db8::2", v2},
	} {
		files[fmt.Sprint("gids/", index)], files[fmt.Sprint("gid_attrs/types/", index)] = entry[0], entry[1]
	}
	ours := map[netip.Addr]uint8{}
	for _, ip := range []string{"fe80::1", "fe80::2", "10.0.0.1", "2001:db8::1", "2001:db8::2"} {
		ours[netip.MustParseAddr(ip)] = 120
	}
	for _, c := range []struct {
		only     string
		prefixes map[netip.Addr]uint8
		want     string
	}{
		{"", ours, "0/v1 1/v2 4/v1 5/v2 200/v2"},
		{"", nil, "0/v1 1/v2 4/v1 5/v2 9/v2 200/v2"}, // a container without an interface on the port
		{"MLX5_0:1:9", ours, "9/v2"},
		{"mlx5_0:1:2,mlx5_0:2,mlx5_1", ours, ""},
	} {
		var got []string
		for _, a := range selected(sysfs(files).addresses("mlx5_0", cm.Port{Number: 1, Transport: "RoCE"}, c.prefixes), devices(t, c.only)) {
			got = append(got, fmt.Sprintf("%d/v%d", a.gidIndex, a.link-roceV1+1))
		}
		if strings.Join(got, " ") != c.want {
			t.Errorf("%q: got %v, want %s", c.only, got, c.want)
		}
	}
}

func TestInfiniBandPartitions(t *testing.T) {
	files := map[string]string{"gids/0": "fe80::7", "lid": "0x1a", "pkeys/0": "0x7fff", "pkeys/1": "0x8000", "pkeys/2": "0x0000", "pkeys/3": "0x8012"}
	p := cm.Port{Number: 2, Transport: "InfiniBand"}
	addrs := sysfs(files).addresses("mlx5_0", p, nil)
	if len(addrs) != 2 || addrs[1].pkeyIndex != 3 || addrs[1].String() != "mlx5_0/2 (InfiniBand, LID 26, GID fe80::7, P_Key 0x8012)" {
		t.Errorf("got %+v", addrs)
	}
	files["lid"] = "0x0"
	if addrs := sysfs(files).addresses("mlx5_0", p, nil); len(addrs) > 0 {
		t.Errorf("a port without a LID has %v", addrs)
	}
}

func TestChosenDeviceThatCannotBeUsed(t *testing.T) {
	all := []cm.Device{
		{Name: "siw0", IWARP: true, Ports: []cm.Port{{Number: 1, Active: true}}},
		{Name: "mlx5_0", Ports: []cm.Port{{Number: 1, Active: true}, {Number: 2, State: "INIT"}}},
	}
	for only, cause := range map[string]string{"siw0": "is iWARP", "mlx5_0:2": "is down (state INIT)", "mlx5_7": "matches no usable port"} {
		err := errNoneSelected(devices(t, only), all, []ownAddress{{address: listenerAddress}})
		if !errors.Is(err, fabric.ErrUnavailable) || !strings.Contains(err.Error(), only+" "+cause) || !strings.Contains(err.Error(), "has mlx5_0/1") {
			t.Errorf("%s: got %v", only, err)
		}
	}
}
