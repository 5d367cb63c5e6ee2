package cm

import (
	"errors"
	"net"
	"net/netip"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"
)

func TestResolveRefusesBadAddresses(t *testing.T) {
	for _, c := range []struct{ local, remote, want string }{
		{"", "", "missing address"},
		{"", "127.0.0.1:1", "no loopback"},
		{"", "[::ffff:127.0.0.1]:1", "no loopback"},
		{"", "[fe80::1]:1", "needs its interface"},
		{"192.0.2.1:0", "[::1]:1", "no loopback"},
		{"192.0.2.1:0", "[2001:db8::1]:1", "mismatched"},
	} {
		local, _ := netip.ParseAddrPort(c.local)
		remote, _ := netip.ParseAddrPort(c.remote)
		if _, err := Resolve(t.Context(), local, remote, Options{}); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%+v: got %v", c, err)
		}
	}
}

func TestResolveOwnListener(t *testing.T) {
	name := os.Getenv("RDMANET_TEST_ADDR")
	if name == "" {
		t.Skip("set RDMANET_TEST_ADDR to the IP address of a local RDMA device")
	}
	opts := Options{TOS: 96, AckTimeout: time.Second}
	l, err := Listen(netip.AddrPortFrom(netip.MustParseAddr(name), 0), opts)
	if err != nil {
		t.Fatal(err)
	}
	defer l.Close()
	id, err := Resolve(t.Context(), netip.AddrPort{}, l.Addr(), opts)
	if err != nil {
		t.Fatal(err)
	}
	defer id.Close()
	if local, remote := id.Addrs(); local.Addr() != remote.Addr() || remote != l.Addr() || id.Device() == "" {
		t.Errorf("the way to %v is from %v to %v on %q", l.Addr(), local, remote, id.Device())
	}
	if err := id.Connect(t.Context(), Params{Data: make([]byte, 57)}, nil); !errors.Is(err, syscall.EINVAL) {
		t.Errorf("too much private data gave %v", err)
	}
	id.Close()
	if err := id.Connect(t.Context(), Params{}, nil); !errors.Is(err, net.ErrClosed) {
		t.Errorf("Connect after Close gave %v", err)
	}
}
