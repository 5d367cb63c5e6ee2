package rdmanet_test

import (
	"crypto/tls"
	"errors"
	"net"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rdmanet/rdmanet/rdmanet"
)

func TestSplitAddress(t *testing.T) {
	for s, want := range map[string][2]string{
		"node7:9000":               {"", "node7:9000"},
		"/run/app.sock":            {"", "/run/app.sock"},
		"rdma://node7:9000":        {"rdma", "node7:9000"},
		"RDMA6://[fe80::1%ib0]:1/": {"rdma6", "[fe80::1%ib0]:1"},
		"Auto4://:http":            {"auto4", ":http"},
		"tcp://Node7:1":            {"tcp", "Node7:1"},
	} {
		if network, hostport, err := rdmanet.SplitAddress(s); [2]string{network, hostport} != want || err != nil {
			t.Errorf("SplitAddress(%q) = %q, %q, %v", s, network, hostport, err)
		}
	}
}

func TestBadAddressesNameTheirCause(t *testing.T) {
	for address, want := range map[string]string{
		"http://localhost:1":      `unknown scheme "http"`,
		"://localhost:1":          `unknown scheme ""`,
		"rdma46://localhost:1":    "unknown scheme",
		"rdma://localhost:1/path": "only a host and a port",
		"rdma://me@localhost:1":   "only a host and a port",
		"rdma://localhost":        "missing port",
		"auto://localhost":        "missing port",
		"soft://::1:80":           "too many colons",
		"soft://[::1:80":          "missing ']'",
		"rdma://localhost:70000":  "invalid port",
		"rdma4://[::1]:1":         "no suitable address",
		"soft6://127.0.0.1:1":     "no suitable address",
		"rdma://no such host:1":   "no such host", // not a name that is ever looked up
	} {
		_, dialErr := rdmanet.Dial("tcp", address)
		_, listenErr := rdmanet.Listen("rdma", address)
		for _, err := range []error{dialErr, listenErr} {
			if opErr := (*net.OpError)(nil); !errors.As(err, &opErr) || !strings.Contains(err.Error(), want) {
				t.Errorf("%s gives %v, want %q", address, err, want)
			}
		}
	}
}

func TestBadOptionsNameTheirCause(t *testing.T) {
	for want, d := range map[string]rdmanet.Dialer{
		"Dialer.Network":     {Network: "ib"},
		"AckTimeout":         {Network: "soft", Config: rdmanet.Config{AckTimeout: -1}},
		"local address type": {Network: "soft", LocalAddr: &net.UDPAddr{}},
		"no suitable":        {Network: "soft", LocalAddr: &net.TCPAddr{IP: net.IPv6loopback}},
	} {
		if _, err := d.Dial("tcp", "127.0.0.1:1"); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	lc := rdmanet.ListenConfig{Backlog: -1}
	if _, err := lc.Listen(t.Context(), "soft", "127.0.0.1:0"); err == nil || !strings.Contains(err.Error(), "Backlog") {
		t.Errorf("a negative backlog gives %v", err)
	}
}

func TestChoiceOfNetwork(t *testing.T) {
	listeners := map[string]net.Listener{
		"soft": soft.listen(t, rdmanet.ListenConfig{}),
		"tcp":  tcp.listen(t, rdmanet.ListenConfig{}),
		"unix": listen(t, rdmanet.ListenConfig{}, "unix", filepath.Join(t.TempDir(), "s")),
	}
	for _, tc := range []struct{ option, argument, scheme, want string }{
		{"", "soft", "", "soft"},
		{"", "SOFT4", "", "soft"},
		{"", "tcp", "Soft://", "soft"},
		{"", "", "soft://", "soft"},
		{"", "rdma", "tcp://", "tcp"},
		{"soft", "tcp4", "", "soft"},
		{"soft", "tcp", "tcp://", "tcp"},
		{"rdma", "soft", "", "soft"},
		{"soft", "unix", "", "unix"},
	} {
		c := dial(t, rdmanet.Dialer{Network: tc.option}, tc.argument, tc.scheme+listeners[tc.want].Addr().String())
		if got := rdmanet.InfoOf(tls.Client(c, nil)).Network; got != tc.want {
			t.Errorf("%+v gives %s", tc, got)
		}
	}
	d := rdmanet.Dialer{Network: "soft"}
	if _, err := d.Dial("tcp6", listeners["soft"].Addr().String()); err == nil {
		t.Error("the 6 of tcp6 was lost")
	}
	c, err := d.DialAddr(t.Context(), listeners["soft"].Addr().String())
	if _, ok := keep(t, c, err).(*rdmanet.Conn); !ok {
		t.Errorf("DialAddr gives a %T", c)
	}
}

func TestAvailableAgreesWithListen(t *testing.T) {
	available := rdmanet.Available()
	if onRDMACM || available == nil {
		must(t, available)
		return
	}
	_, listenErr := rdmanet.Listen("rdma", "localhost:0")
	_, dialErr := rdmanet.Dial("rdma", "localhost:1")
	for _, err := range []error{available, listenErr, dialErr} {
		if wantErr(t, err, rdmanet.ErrUnavailable); !strings.Contains(err.Error(), available.Error()) {
			t.Errorf("%q does not say %q", err, available)
		}
	}
}
