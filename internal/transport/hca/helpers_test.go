//go:build linux

package hca

import (
	"bytes"
	"context"
	"errors"
	"net/netip"
	"os"
	"testing"
	"time"

	"github.com/rdmanet/rdmanet/internal/transport/fabric"
	"github.com/rdmanet/rdmanet/internal/transport/fabrictest"
)

const (
	depth    = 160 // more than one chunk of a batch
	slotSize = fabric.RingSize / depth
)

var (
	testOptions = fabric.Options{SendDepth: depth, RecvDepth: depth, AckTimeout: 500 * time.Millisecond, Backlog: 16}
	anyAddr     netip.AddrPort
)

// deviceAddr returns the address to test on, with port 0.
func deviceAddr(t testing.TB) netip.AddrPort {
	t.Helper()
	name := os.Getenv("RDMANET_TEST_ADDR")
	if name == "" {
		t.Skip("set RDMANET_TEST_ADDR to the IP address of a local RDMA device")
	}
	ip, err := netip.ParseAddr(name)
	check(t, err)
	return netip.AddrPortFrom(ip, 0)
}

func check(t testing.TB, err error) {
	if err != nil {
		t.Helper()
		t.Fatal(err)
	}
}

func wantErr(t testing.TB, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got error %v, want %v", err, want)
	}
}

func listen(t testing.TB, addr netip.AddrPort, opts fabric.Options) fabric.Listener {
	t.Helper()
	return fabrictest.Listen(t, Transport, addr, opts)
}

// An end is an endpoint with a ring of posted receives, whose IDs are their
// places in the ring.
type end struct {
	*fabrictest.End
	t    testing.TB
	ring []byte
	key  uint32

	texts    []byte // a registered block with what message has sent, where nothing goes inline
	textsKey uint32
}

func newEnd(t testing.TB, ep fabric.Endpoint) *end {
	t.Helper()
	e := &end{End: fabrictest.NewEnd(t, ep), t: t}
	rings, _ := ep.Pools()
	e.ring, e.key = e.Borrow(rings)
	var recvs []fabric.Recv
	for i := range uint64(depth) {
		recvs = append(recvs, e.slot(i))
	}
	e.Recv(recvs...)
	return e
}

func (e *end) slot(i uint64) fabric.Recv {
	return fabric.Recv{ID: i, Buf: e.ring[i*slotSize:][:slotSize], Key: e.key}
}

// try posts a signalled request and returns how it ended.
func (e *end) try(s fabric.Send) error {
	e.t.Helper()
	s.ID, s.Signaled = 1<<40, true
	e.Send(s)
	for {
		if c := e.Next(); c.ID == s.ID {
			return c.Err
		}
	}
}

// message returns an unsignalled send of a short text, which is inline if the device allows.
func (e *end) message(text string) fabric.Send {
	if len(text) <= e.Info().MaxInline {
		return fabric.Send{Buf: []byte(text), Inline: true}
	}
	if e.texts == nil {
		rings, _ := e.Pools()
		e.texts, e.textsKey = e.Borrow(rings)
		e.texts = e.texts[:0]
	}
	if !bytes.Contains(e.texts, []byte(text)) {
		e.texts = append(e.texts, text...)
	}
	return fabric.Send{Buf: e.texts[bytes.Index(e.texts, []byte(text)):][:len(text)], Key: e.textsKey}
}

// tell sends text to peer, and checks that it arrives.
func (e *end) tell(peer *end, text string) {
	e.t.Helper()
	e.Do(e.message(text))
	c := peer.Next()
	check(e.t, c.Err)
	if got := string(peer.slot(c.ID).Buf[:c.Len]); got != text {
		e.t.Fatalf("received %q, want %q", got, text)
	}
	peer.Recv(peer.slot(c.ID))
}

// dial starts a handshake that says "hello".
func dial(ctx context.Context, t testing.TB, addr netip.AddrPort, opts fabric.Options) (*end, <-chan fabrictest.Answer) {
	t.Helper()
	return dialOver(ctx, t, Transport, addr, opts)
}

func dialOver(ctx context.Context, t testing.TB, tr fabric.Transport, addr netip.AddrPort, opts fabric.Options) (*end, <-chan fabrictest.Answer) {
	t.Helper()
	ep, err := tr.Dial(ctx, anyAddr, addr, opts)
	check(t, err)
	e := newEnd(t, ep)
	return e, e.StartHandshake(ctx, "hello")
}

// result waits for the end of a handshake.
func result(t testing.TB, answered <-chan fabrictest.Answer) error {
	t.Helper()
	return fabrictest.Receive(t, answered, "answer").Err
}

// whyDown waits for the end of the connection.
func (e *end) whyDown() error {
	e.t.Helper()
	return fabrictest.Receive(e.t, e.Down, "call of down")
}

// accept answers r with "welcome".
func accept(t testing.TB, r fabric.Request) *end {
	t.Helper()
	ep, err := r.Open()
	check(t, err)
	e := newEnd(t, ep)
	check(t, result(t, e.StartHandshake(t.Context(), "welcome")))
	return e
}

// connect joins two ends through l, and lets the dialer speak first.
func connect(t testing.TB, l fabric.Listener, addr netip.AddrPort, opts fabric.Options) (dialer, acceptor *end) {
	t.Helper()
	return connectOver(t, Transport, l, addr, opts)
}

func connectOver(t testing.TB, tr fabric.Transport, l fabric.Listener, addr netip.AddrPort, opts fabric.Options) (dialer, acceptor *end) {
	t.Helper()
	dialer, answered := dialOver(t.Context(), t, tr, addr, opts)
	acceptor = accept(t, fabrictest.NextRequest(t, l))
	check(t, result(t, answered))
	dialer.tell(acceptor, "first")
	acceptor.FirstArrival()
	return dialer, acceptor
}

func pair(t testing.TB, ownDomain bool) (dialer, acceptor *end) {
	t.Helper()
	opts := testOptions
	opts.OwnDomain = ownDomain
	l := listen(t, deviceAddr(t), opts)
	return connect(t, l, l.Addr(), opts)
}

// onIWARP reports whether the device under test is an iWARP one.
func onIWARP(t testing.TB) bool {
	t.Helper()
	ep, err := Transport.Dial(t.Context(), anyAddr, netip.AddrPortFrom(deviceAddr(t).Addr(), 1), testOptions)
	check(t, err)
	defer ep.Close()
	defer ep.Stop()
	return ep.Info().ReadsNeedRemoteWrite
}
