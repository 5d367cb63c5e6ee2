package settings

import (
	"net/netip"
	"reflect"
	"strconv"
	"strings"
	"testing"
	"time"

	"go.uber.org/zap/zapcore"
)

func TestParse(t *testing.T) {
	for text, want := range map[string]Settings{
		"":                                    {},
		" , ,":                                {},
		" Network = SOFT , LOG=Info,\n":       {Network: "soft", Log: zapcore.InfoLevel},
		"network=rdma,network=tcp":            {Network: "tcp"},
		"spin=50us,keepalive=1m30s":           {Spin: 50 * time.Microsecond, KeepAlive: 90 * time.Second},
		"spin=50 µS,acktimeout=2S":            {Spin: 50 * time.Microsecond, AckTimeout: 2 * time.Second},
		"spin=off,keepalive=0":                {Spin: -1, KeepAlive: -1},
		"spin=0s,keepalive=-1":                {Spin: -1, KeepAlive: -1},
		"spin=1ms,spin=auto,keepalive=on":     {},
		"log=debug,log=off,tos=0":             {},
		"outage=30s":                          {OutageTimeout: 30 * time.Second},
		"metrics=on":                          {Metrics: true},
		"metrics=on,metrics=default":          {},
		"outage=off":                          {OutageTimeout: -1},
		"acktimeout=1s,acktimeout=default":    {},
		"tos=0X68,log=warning":                {TOS: 104, Log: zapcore.WarnLevel},
		"device=roceP2s0/1:3, MLX5_1,tos=1":   {Device: "roceP2s0:1:3,MLX5_1", TOS: 1},
		"device=mlx5_0,device=default":        {},
		"share=OFF":                           {DisableSharing: true},
		"share=0,share=on":                    {},
		"share=no,share=1":                    {},
		"tos=010":                             {TOS: 10},
		"only=:80,:443,tos=255,only=10.0.0.1": {TOS: 255, Only: Selection{{firstPort: 80, lastPort: 80}, {firstPort: 443, lastPort: 443}, {prefix: netip.MustParsePrefix("10.0.0.1/32")}}},
	} {
		if got, err := Parse(text); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("Parse(%q) = %+v, %v; want %+v", text, got, err, want)
		}
	}
}

func TestErrorsNameThePairAndTheCause(t *testing.T) {
	for pair, cause := range map[string]string{
		"spinn=1us":         "unknown key (want acktimeout, device, keepalive,",
		"soft":              "unknown key",
		"=1":                "unknown key",
		"log":               "missing",
		"only=":             "missing",
		"spin=off log=info": "comma",
		"network=udp":       "want auto, rdma",
		"spin=50":           "needs a unit",
		"keepalive=soon":    "want a duration",
		"acktimeout=0":      "cannot be turned off",
		"acktimeout=-1s":    "cannot be turned off",
		"device=mlx5_0:0":   "a port from 1",
		"device=:1":         "want a device",
		"device=a:1:256":    "GID index from 0 to 255",
		"device=a:1:2:3":    "want a device",
		"share=2":           "want on or off",
		"tos=256":           "0 to 255",
		"tos=-1":            "0 to 255",
		"log=fatal":         "want debug",
		"log=\x1b[2J":       "want debug",
		"only=node7:80":     "names are not looked up",
		"only=10.1/16":      "want an IP address",
		"only=10.0.0.0/33":  "0 to 32",
		"only=:0":           "1 to 65535",
		"only=:":            "1 to 65535",
		"only=65536":        "1 to 65535",
		"only=:90-80":       "1 to 65535",
		"only=:http":        "1 to 65535",
	} {
		_, err := Parse("tos=1, " + pair + ",")
		if err == nil || !strings.HasPrefix(err.Error(), "RDMANET: "+strconv.Quote(pair)) || !strings.Contains(err.Error(), cause) {
			t.Errorf("%q: got %v, want an error with %q", pair, err, cause)
		}
	}
}

func TestSetKeepsTheOldValueAfterAnError(t *testing.T) {
	var s Settings
	if err := s.Set("Spin", " 5US"); err != nil {
		t.Fatal(err)
	}
	if err := s.Set("spin", "5"); err == nil || !strings.Contains(err.Error(), "unit") || s.Spin != 5*time.Microsecond {
		t.Errorf("got %v and %v", s.Spin, err)
	}
}

func TestSelection(t *testing.T) {
	for _, c := range []struct{ only, both, listenOnly, neither string }{
		{"*", "10.0.0.1:1 [::]:0", "", ""},
		{"10.1.2.3/16", "10.1.9.9:1 10.1.0.1:0 [::ffff:10.1.0.1]:1", "0.0.0.0:1 [::]:0", "10.2.0.1:1 127.0.0.1:1"},
		{":4222", "10.0.0.1:4222 [::]:4222", "", "10.0.0.1:4223 [::]:0 0.0.0.0:80"},
		{"4222", "[fd00::1]:4222", "", "[fd00::1]:1"},
		{"0.0.0.0:80-81", "10.0.0.1:80 [::1]:81", "", "10.0.0.1:79 10.0.0.1:82"},
		{"10.1.0.0/16,:4222", "10.1.0.1:1 10.2.0.1:4222", "[::]:1", "10.2.0.1:1"},
		{"10.1.0.0/16:4222", "10.1.0.1:4222", "[::]:4222", "10.1.0.1:1 10.2.0.1:4222 [::]:1"},
		{"10.0.0.1:80", "10.0.0.1:80", "", "10.0.0.2:80 10.0.0.1:81"},
		{"FD00::1:80", "[fd00::1:80]:1", "", "[fd00::1]:80"},
		{"[fd00::1]:80", "[fd00::1]:80", "", "[fd00::1]:81"},
		{"[fd00::]/8:80,[fc00::/8]:81,fb00::/8:82", "[fd00::1]:80 [fc00::1]:81 [fb00::1]:82", "", "[fd00::1]:81"},
		{"fe80::1%eth0,[fe80::2]", "[fe80::1%ib0]:1 [fe80::2]:1", "", "[fe80::3]:1"},
		{"::ffff:10.0.0.0/104", "10.9.9.9:1", "", "11.0.0.1:1"},
		{"localhost:80", "127.0.0.2:80 [::1]:80 0.0.0.0:80 [::]:80", "", "10.0.0.1:80"},
	} {
		s, err := Parse("only=" + c.only)
		if err != nil {
			t.Fatal(err)
		}
		check := func(addrs string, dial, listen bool) {
			for text := range strings.FieldsSeq(addrs) {
				addr := netip.MustParseAddrPort(text)
				if d, l := s.Only.SelectsDial(addr), s.Only.SelectsListen(addr); d != dial || l != listen {
					t.Errorf("only=%s selects a dial to %v: %v, and a listener: %v", c.only, addr, d, l)
				}
			}
		}
		check(c.both, true, true)
		check(c.listenOnly, false, true)
		check(c.neither, false, false)
	}
	if none := (Selection{}); !none.SelectsDial(netip.AddrPort{}) || !none.SelectsListen(netip.AddrPort{}) {
		t.Error("an empty selection leaves something out")
	}
}

func TestValueWithoutItsKey(t *testing.T) {
	for text, want := range map[string]string{"soft": "want network=soft", "log=info, RDMA": "want network=rdma", "off": "network=tcp", "0": "network=tcp"} {
		if _, err := Parse(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}
