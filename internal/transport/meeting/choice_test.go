package meeting

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rdmanet/rdmanet/internal/os/ibverbs"
	"github.com/rdmanet/rdmanet/internal/transport/fabric"
)

var somePeer = netip.MustParseAddr("198.51.100.7")

func asOwn(addrs ...address) (own []ownAddress) {
	for _, a := range addrs {
		own = append(own, ownAddress{address: a})
	}
	return own
}

func with(a address, change func(*address)) address {
	change(&a)
	return a
}

func asV1(a address) address { return with(a, func(a *address) { a.link = roceV1 }) }

// In each case the last address of each end is the one to choose.
func TestBestPath(t *testing.T) {
	roce := func(prefix string) address { return roceAddress("mlx5_0", prefix) }
	slow := func(a address) address { return with(a, func(a *address) { a.device, a.megabits = "mlx5_9", 25_000 }) }
	for name, ends := range map[string][2][]address{
		"version 2 before 1": {
			{asV1(roce("10.0.0.1/24")), roce("fe80::1/64")}, {asV1(roce("10.0.0.2/24")), roce("fe80::2/64")}},
		"routable before link-local": {
			{roce("fe80::1/64"), roce("10.0.0.1/24")}, {roce("fe80::2/64"), roce("10.1.0.2/24")}},
		"the family that both have": {
			{roce("10.0.0.1/24"), roce("2001:db8::1/64")}, {roce("fe80::2/64"), roce("2001:db8:1::2/64")}},
		"version 1 if the peer has no other": {
			{roce("10.0.0.1/24"), asV1(roce("fe80::1/64"))}, {asV1(roce("fe80::2/64"))}},
		"the same subnet": {
			{roce("10.1.0.1/24"), roce("10.0.0.1/24")}, {roce("10.2.0.2/24"), roce("10.0.0.2/24")}},
		"the faster cards": {
			{slow(roce("10.0.0.1/24")), ibAddress("mlx5_0", 1, 0xffff)}, {slow(roce("10.0.0.2/24")), ibAddress("mlx5_0", 2, 0xffff)}},
		"a partition with a full member": {
			{ibAddress("a", 1, 0x7fff), ibAddress("a", 1, 0x8011), ibAddress("a", 1, 0x0012)}, {ibAddress("b", 2, 0x7fff), ibAddress("b", 2, 0x8012)}},
		"the same port on this host": {
			{ibAddress("a", 1, 0xffff), ibAddress("b", 2, 0xffff)}, {ibAddress("c", 3, 0xffff), ibAddress("b", 2, 0xffff)}},
	} {
		own, theirs := ends[0], ends[1]
		for range 20 { // the order of own is random
			p := new(chooser).take(possiblePaths(asOwn(own...), theirs, somePeer), false)
			if p.local.address != own[len(own)-1] || p.remote != theirs[len(theirs)-1] {
				t.Fatalf("%s: took the path between %v", name, p)
			}
		}
	}
}

func TestNoCommonFabric(t *testing.T) {
	otherSubnet := with(ibAddress("b", 2, 0xffff), func(a *address) { a.gid[7] = 1 })
	for _, c := range []struct {
		own, theirs address
		cause       string
	}{
		{ibAddress("a", 1, 0xffff), roceAddress("b", "10.0.0.2/24"), "InfiniBand cannot talk to RoCE"},
		{roceAddress("a", "10.0.0.1/24"), ibAddress("b", 2, 0xffff), "InfiniBand cannot talk to RoCE"},
		{ibAddress("a", 1, 0xffff), otherSubnet, "no InfiniBand subnet and partition"},
		{ibAddress("a", 1, 0x7fff), ibAddress("b", 2, 0x7fff), "no InfiniBand subnet and partition"},
		{roceAddress("a", "10.0.0.1/24"), roceAddress("b", "2001:db8::2/64"), "same RoCE version and IP family"},
		{roceAddress("a", "10.0.0.1/24"), asV1(roceAddress("b", "10.0.0.2/24")), "same RoCE version and IP family"},
	} {
		if all := possiblePaths(asOwn(c.own), []address{c.theirs}, somePeer); len(all) > 0 {
			t.Errorf("there is a path between %v", all[0])
		}
		err := errNoCommonFabric([]address{c.own}, []address{c.theirs})
		for _, part := range []string{c.cause, "this host has " + c.own.String(), "the peer has " + c.theirs.String()} {
			if !errors.Is(err, fabric.ErrUnavailable) || !strings.Contains(err.Error(), part) {
				t.Errorf("%v lacks %q", err, part)
			}
		}
	}
}

func cards(n int, firstLID uint16) (addrs []address) {
	for i := range n {
		addrs = append(addrs, ibAddress(fmt.Sprint("mlx5_", i), firstLID+uint16(i), 0xffff))
	}
	return addrs
}

func TestConnectionsSpreadEvenly(t *testing.T) {
	for _, counts := range [][2]int{{1, 4}, {4, 1}, {4, 4}} {
		var c chooser
		var taken []path
		for range 12 {
			p := c.take(possiblePaths(asOwn(cards(counts[0], 1)...), cards(counts[1], 11), somePeer), false)
			if taken = append(taken, p); counts[0] == counts[1] && p.local.port != p.remote.port {
				t.Errorf("hosts that are alike were joined between %v", p)
			}
		}
		for end, n := range c.load {
			if want := 12 / counts[rank(!end.host.IsValid())]; n != want {
				t.Errorf("%v cards: %v has %d connections, want %d", counts, end, n, want)
			}
		}
		for _, p := range taken {
			c.count(p, -1)
		}
		if len(c.load) > 0 {
			t.Errorf("with no connection, the loads are %v", c.load)
		}
	}
}

// Each client has one card and one connection, so only the listener knows the loads.
func TestListenerSpreadsItsClients(t *testing.T) {
	var listener chooser
	for range 12 {
		p := new(chooser).take(possiblePaths(asOwn(cards(1, 1)...), listener.offer(asOwn(cards(4, 11)...)), somePeer), false)
		listener.count(path{local: ownAddress{address: p.remote}, remote: p.local.address, host: somePeer}, 1)
	}
	for _, a := range cards(4, 11) {
		if n := listener.load[hostPort{port: a.port}]; n != 3 {
			t.Errorf("%v has %d of 12 connections", a.port, n)
		}
	}
}

func TestLongOfferKeepsEveryPort(t *testing.T) {
	var own []ownAddress
	for pkey := range uint16(pkeysRead) {
		for _, a := range cards(8, 1) {
			own = append(own, ownAddress{address: with(a, func(a *address) { a.pkey = 0x8001 + pkey })})
		}
	}
	offer := new(chooser).offer(own)
	for _, first := range own[:8] {
		if len(offer) != maxAddresses || !slices.Contains(offer, first.address) {
			t.Errorf("%d addresses, without %v", len(offer), first)
		}
	}
}

func TestFailedPathComesLastForAWhile(t *testing.T) {
	var c chooser
	all := possiblePaths(asOwn(roceAddress("a", "10.0.0.1/24"), roceAddress("a", "fe80::1/64")),
		[]address{roceAddress("b", "10.0.0.2/24"), roceAddress("b", "fe80::2/64")}, somePeer)
	best := c.take(all, false)
	if c.noteFailure(best); c.take(all, false) == best || c.take([]path{best}, false) != best {
		t.Error("the failed path is not the last choice")
	}
	if c.failedAt[best] = time.Now().Add(-failureLasts - time.Second); c.take(all, false) != best {
		t.Error("the failure is remembered for ever")
	}
}

func TestQueuePairAttributes(t *testing.T) {
	opts := fabric.Options{TOS: 0x68, AckTimeout: time.Second}
	own := side{address: roceAddress("a", "10.0.0.1/24"), queuePair: 5, psn: 6, mtu: 4096, readDepth: 4}
	peer := side{address: roceAddress("b", "10.0.0.2/24"), queuePair: 7, psn: 8, mtu: 1024, readDepth: 16}
	want := ibverbs.Connection{
		RemoteQP: 7, SendPSN: 6, ReceivePSN: 8, MTU: 1024, ReadDepth: 4, AckTimeout: time.Second,
		Port: 1, GRH: true, GIDIndex: 3, RemoteGID: peer.gid, HopLimit: 64, TrafficClass: 0x68,
	}
	if got := connection(own, peer, 3, opts); got != want {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}

	own.address, peer.address = ibAddress("a", 1, 0xffff), ibAddress("b", 2, 0xffff)
	for _, peer.needsGRH = range []bool{false, true} {
		there, back := connection(own, peer, 0, opts), connection(peer, own, 0, opts)
		if there.RemoteLID != 2 || there.GRH != peer.needsGRH || back.GRH != there.GRH || back.MTU != there.MTU || back.ReadDepth != there.ReadDepth {
			t.Errorf("got %+v and %+v", there, back)
		}
	}
}

func TestDialTriesOtherPortsAndThenOtherAddresses(t *testing.T) {
	all := possiblePaths(
		asOwn(roceAddress("a", "10.0.0.1/24"), roceAddress("a", "fe80::1/64"), roceAddress("b", "10.1.0.1/24")),
		[]address{roceAddress("c", "10.0.0.2/24"), roceAddress("c", "fe80::2/64")}, somePeer)
	var tr Transport
	var from []string
	err := tr.DialEachPath(t.Context(), func() error {
		next, later := tr.candidates(all)
		p := new(chooser).take(next, false)
		tr.tried, tr.untried = append(tr.tried, attempt{p, errUnanswered}), len(next)+later > 1
		from = append(from, p.local.ip().String())
		return &pathError{tried: tr.tried}
	})
	if got := strings.Join(from, " "); got != "10.0.0.1 10.1.0.1 fe80::1" || !errors.Is(err, fabric.ErrUnavailable) {
		t.Errorf("tried %s, and then: %v", got, err)
	}

	// A deadline in a later attempt is a timeout that still names the ports.
	err = tr.DialEachPath(t.Context(), func() error { return context.DeadlineExceeded })
	if !IsPathTimeout(err) || !errors.Is(err, context.DeadlineExceeded) || !strings.Contains(err.Error(), "a/1 (RoCE v2, 10.0.0.1)") {
		t.Errorf("got %v", err)
	}
}

func TestDeadlineNamesThePortsAndBlamesOnlyALongSilence(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), 0)
	defer cancel()
	p := path{ownAddress{address: ibAddress("a", 1, 0xffff)}, ibAddress("b", 2, 0xffff), somePeer}
	defer paths.noteSuccess(p)
	for _, waited := range []time.Duration{longWait / 2, longWait} {
		var tr Transport
		err := tr.DialEachPath(ctx, func() error { return tr.pathTimedOut(p, ctx.Err(), waited) })
		if !IsPathTimeout(err) || !errors.Is(err, context.DeadlineExceeded) || !strings.Contains(err.Error(), p.String()) {
			t.Errorf("after %v: got %v", waited, err)
		}
		if _, blamed := paths.failedAt[p]; blamed != (waited == longWait) {
			t.Errorf("after %v: the path is remembered as failed: %v", waited, blamed)
		}
	}
}
