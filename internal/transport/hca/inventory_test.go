package hca

import (
	"errors"
	"net/netip"
	"testing"

	"github.com/rdmanet/rdmanet/cm"
	"github.com/rdmanet/rdmanet/internal/transport/fabric"
)

func TestOwnAddr(t *testing.T) {
	port := func(active bool, addrs ...string) []cm.Port {
		p := cm.Port{Active: active}
		for _, a := range addrs {
			p.Addrs = append(p.Addrs, netip.MustParseAddr(a))
		}
		return []cm.Port{p}
	}
	devices := []cm.Device{
		{Ports: port(false, "192.0.2.9")},
		{Ports: port(true, "192.0.2.1"), IWARP: true},
		{Ports: port(true, "fe80::1%eth1", "2001:db8::1")},
	}
	for _, c := range []struct {
		devices          []cm.Device
		want4, skipIWARP bool
		want             string
	}{
		{devices, true, false, "192.0.2.1"},
		{devices, false, false, "2001:db8::1"},
		{devices, true, true, "2001:db8::1"},
		{devices[:2], true, true, "invalid IP"},
	} {
		if got, ok := ownAddr(c.devices, c.want4, c.skipIWARP); got.String() != c.want || ok != got.IsValid() {
			t.Errorf("%+v: got %v, %v", c, got, ok)
		}
	}
}

func TestUnavailable(t *testing.T) {
	reason := cm.Available()
	if reason == nil {
		t.Skip("this host has RDMA")
	}
	addr := netip.MustParseAddrPort("127.0.0.1:1")
	_, dialErr := Transport.Dial(t.Context(), netip.AddrPort{}, addr, fabric.Options{})
	_, listenErr := Transport.Listen(addr, fabric.Options{})
	for _, err := range []error{dialErr, listenErr} {
		if !errors.Is(err, fabric.ErrUnavailable) || err.Error() != reason.Error() {
			t.Errorf("got %v, want %v", err, reason)
		}
	}
}
