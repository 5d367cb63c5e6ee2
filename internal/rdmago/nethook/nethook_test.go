package nethook

import (
	"net/netip"
	"testing"
	"time"
)

// cmd/rdmago tests the rest of this package, through package net.

func TestNoConnectionIsHandedOutDuringExit(t *testing.T) {
	s := connSet{conns: map[*Conn]struct{}{}}
	s.closeAll()
	returned := make(chan struct{})
	go func() {
		s.add(new(Conn))
		close(returned)
	}()
	select {
	case <-returned:
		t.Error("the program got a connection that nothing will close")
	case <-time.After(50 * time.Millisecond):
	}
}

func TestDropCountsAreBounded(t *testing.T) {
	var d dropCounts
	for port := range uint16(2 * maxDropAddresses) {
		remote := netip.AddrPortFrom(netip.IPv6Loopback(), port)
		for drops := 1; drops <= maxDrops+1; drops++ {
			if reached := d.add(remote); reached != (drops == maxDrops) || d.tooMany(remote) != (drops >= maxDrops) {
				t.Fatalf("after %d drops at %v, add says %v and tooMany %v", drops, remote, reached, d.tooMany(remote))
			}
		}
	}
	if len(d.counts) > maxDropAddresses {
		t.Errorf("%d addresses are remembered", len(d.counts))
	}
}
