package rdmanet_test

import (
	"io"
	"net"
	"net/netip"
	"testing"
	"time"

	"github.com/rdmanet/rdmanet/internal/transport/fabric"
	"github.com/rdmanet/rdmanet/internal/transport/sim"
	"github.com/rdmanet/rdmanet/rdmanet"
)

// These benchmarks show the library's own cost, over a device that takes no
// time beyond its one copy.

var instant = sim.Config{Mode: sim.Instant, MaxInline: 256}

func instantPair(t testing.TB, cfg rdmanet.Config) (a, b net.Conn) {
	t.Cleanup(rdmanet.SetTransport("sim", sim.New(instant)))
	a, b = simT.pairWith(t, cfg)
	must(t, a.SetDeadline(time.Time{}))
	must(t, b.SetDeadline(time.Time{}))
	return a, b
}

// pass sends buf from one end to the other, in one goroutine.
func pass(t testing.TB, from, to net.Conn, buf []byte) {
	if _, err := from.Write(buf); err != nil {
		t.Fatal(err)
	}
	if _, err := io.ReadFull(to, buf); err != nil {
		t.Fatal(err)
	}
}

func BenchmarkWriteRead64(b *testing.B) {
	for name, turns := range map[string]bool{"one-way": false, "ping-pong": true} {
		b.Run(name, func(b *testing.B) {
			from, to := instantPair(b, rdmanet.Config{})
			b.ReportAllocs()
			for buf := make([]byte, 64); b.Loop(); {
				if pass(b, from, to, buf); turns {
					from, to = to, from
				}
			}
		})
	}
}

func ignoreDown(error) {}

// BenchmarkSimAlone64 is the simulator's share of BenchmarkWriteRead64.
func BenchmarkSimAlone64(b *testing.B) {
	network, opts := sim.New(instant), fabric.Options{RecvDepth: 16, Backlog: 1}
	ln, err := network.Listen(netip.AddrPortFrom(sim.Host, 0), opts)
	must(b, err)
	from, err := network.Dial(b.Context(), netip.AddrPort{}, ln.Addr(), opts)
	must(b, err)
	connected := start(b, func() error { _, err := from.Handshake(b.Context(), nil, ignoreDown); return err })
	req, err := ln.Next()
	must(b, err)
	to, err := req.Open()
	must(b, err)
	_, err = to.Handshake(b.Context(), nil, ignoreDown)
	must(b, err)
	must(b, connected())

	recvs := make([]fabric.Recv, 4)
	for i := range recvs {
		recvs[i].Buf = make([]byte, 2048)
	}
	send := fabric.Batch{Sends: []fabric.Send{{Buf: make([]byte, 80), Inline: true}}}
	recv, poll := fabric.Batch{Recvs: recvs}, fabric.Poll{Done: make([]fabric.Completion, 0, 16)}
	for i := 0; b.Loop(); i++ {
		if i%len(recvs) == 0 {
			must(b, to.Post(&recv))
		}
		must(b, from.Post(&send))
		if to.Queue().Poll(&poll); len(poll.Done) != 1 {
			b.Fatal("the message was lost")
		}
	}
}

const bulkSize = 64 << 10

// BenchmarkBulk makes three copies on one core: Write's, the device's and Read's.
func BenchmarkBulk(b *testing.B) {
	from, to := instantPair(b, rdmanet.Config{})
	b.SetBytes(bulkSize)
	b.ReportAllocs()
	for buf := pattern(bulkSize); b.Loop(); {
		pass(b, from, to, buf)
	}
}

// BenchmarkThreeCopies is what BenchmarkBulk would be with no library.
func BenchmarkThreeCopies(b *testing.B) {
	buf, sent, received := pattern(bulkSize), pattern(bulkSize), pattern(bulkSize)
	b.SetBytes(bulkSize)
	for b.Loop() {
		copy(sent, buf)
		copy(received, sent)
		copy(buf, received)
	}
}
