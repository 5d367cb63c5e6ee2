package sim

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/rdmanet/rdmanet/internal/transport/fabric"
)

func ignoreDown(error) {}

func check[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// TestStrictness makes each mistake that a soft device would forgive.
func TestStrictness(t *testing.T) {
	type pair struct {
		dialer, acceptor fabric.Endpoint
		send             fabric.Send // of a registered buffer
	}
	post := func(e fabric.Endpoint, s fabric.Send, times int) {
		_ = e.Post(&fabric.Batch{Sends: slices.Repeat([]fabric.Send{s}, times)})
	}
	settle := func(e fabric.Endpoint) {
		for rng, more := rand.New(rand.NewPCG(0, 0)), true; more; {
			more = e.(*endpoint).net.Step(rng)
		}
	}
	read := fabric.Send{Op: fabric.OpRead, Signaled: true, RemoteKey: 1}
	for want, mistake := range map[string]func(p pair){
		"finds no receive": func(p pair) { post(p.dialer, p.send, 2) },
		"finds a receive of": func(p pair) {
			p.send.Buf = p.send.Buf[:200]
			post(p.dialer, p.send, 1)
		},
		"speaks first":     func(p pair) { post(p.acceptor, p.send, 1) },
		"beyond the depth": func(p pair) { post(p.dialer, read, 3) },
		"bytes inline":     func(p pair) { p.send.Inline = true; post(p.dialer, p.send, 1) },
		"empty send":       func(p pair) { post(p.dialer, fabric.Send{}, 1) },
		"send queue overflows": func(p pair) { // completed, but never polled
			for range 5 {
				post(p.dialer, read, 1)
				settle(p.dialer)
			}
		},
		"is not registered": func(p pair) { // given back before the device reads it
			post(p.dialer, p.send, 1)
			rings, _ := p.dialer.Pools()
			rings.Put(p.send.Buf)
		},
	} {
		t.Run(want, func(t *testing.T) {
			n := New(Config{Mode: Manual, MaxInline: 48, ReadDepth: 2})
			opts := fabric.Options{SendDepth: 4, RecvDepth: 1, Backlog: 1}
			ln := check(n.Listen(netip.AddrPortFrom(Host, 0), opts))
			p := pair{dialer: check(n.Dial(t.Context(), netip.AddrPort{}, ln.Addr(), opts))}
			connected := make(chan []byte)
			go func() { connected <- check(p.dialer.Handshake(t.Context(), nil, ignoreDown)) }()
			p.acceptor = check(check(ln.Next()).Open())
			buf, key, _ := n.rings.Get()
			_ = p.acceptor.Post(&fabric.Batch{Recvs: []fabric.Recv{{Buf: buf[:100], Key: key}}})
			check(p.acceptor.Handshake(t.Context(), nil, ignoreDown))
			<-connected
			buf, key, _ = n.rings.Get()
			p.send = fabric.Send{Buf: buf[:49], Key: key}

			mistake(p)
			settle(p.dialer)
			if got := fmt.Sprint(n.Violations()); !strings.Contains(got, want) {
				t.Errorf("violations are %s", got)
			}
		})
	}
}
