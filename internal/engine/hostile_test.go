package engine

import (
	"bytes"
	"context"
	"errors"
	"math"
	"net/netip"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"github.com/rdmanet/rdmanet/internal/engine/link"
	"github.com/rdmanet/rdmanet/internal/engine/poller"
	"github.com/rdmanet/rdmanet/internal/engine/wire"
	"github.com/rdmanet/rdmanet/internal/transport/fabric"
	"github.com/rdmanet/rdmanet/internal/transport/sim"
)

// A rogue is a peer that says what it likes, but sends only into posted
// receives: a device would stop anything else before the engine saw it.
type rogue struct {
	r     *rig
	ep    fabric.Endpoint
	slots int // that the engine has granted
	buf   []byte
	key   uint32
}

var rogueHello = wire.Hello{
	Version: wire.Version, Shares: true, Features: wire.RemoteMemory, Slots: 256, SlotSize: 512, Window: 1 << 20, Windows: 1,
	Addresses: wire.SumAddresses(rogueAddr, rigAddr),
}

var rogueAddr, rigAddr = netip.AddrPortFrom(sim.Host, 7), netip.AddrPortFrom(sim.Host, 40001)

func ignoreDown(error) {}

var rogueOptions = fabric.Options{SendDepth: math.MaxInt, RecvDepth: 2 * wire.MaxSlots, Backlog: 1}

func (r *rig) newRogue(ep fabric.Endpoint, err error) *rogue {
	r.must(err)
	sim.Isolate(ep) // the engine must not take its completions
	rings, _ := ep.Pools()
	g := &rogue{r: r, ep: ep}
	g.buf, g.key, err = rings.Get()
	r.must(err)
	r.t.Cleanup(func() {
		ep.Stop()
		rings.Put(g.buf)
		ep.Close()
	})
	var b fabric.Batch
	for i := range rogueOptions.RecvDepth {
		b.Recvs = append(b.Recvs, fabric.Recv{ID: uint64(i % 64), Buf: g.buf[i%64*512:][:512], Key: g.key})
	}
	r.must(ep.Post(&b))
	return g
}

func (r *rig) dialRogue(hello []byte) (*rogue, error) {
	g := r.newRogue(r.net.Dial(r.t.Context(), rogueAddr, r.ln.Addr(), rogueOptions))
	reply, err := g.ep.Handshake(r.t.Context(), hello, ignoreDown)
	if err == nil {
		peer, err := wire.ParseHello(reply)
		r.must(err)
		g.slots = peer.Slots
	}
	return g, err
}

// send sends a message, if the engine grants a slot for it.
func (g *rogue) send(message []byte) {
	poll := fabric.Poll{Done: make([]fabric.Completion, 0, 64)}
	for tries := 0; g.slots == 0; tries++ {
		if tries == 10 {
			return
		}
		time.Sleep(2 * poller.Tick)
		g.ep.Queue().Poll(&poll)
		for _, done := range poll.Done {
			var h wire.Header
			if _, err := h.Parse(g.buf[done.ID*512:][:min(done.Len, 512)]); done.Err == nil && err == nil {
				g.slots += h.Slots
			}
		}
	}
	g.slots--
	g.r.must(g.ep.Post(&fabric.Batch{Sends: []fabric.Send{{Buf: message, Inline: true}}}))
	synctest.Wait()
}

func build(h wire.Header, frames ...[]byte) []byte {
	message := make([]byte, wire.HeaderSize)
	h.Put(message)
	return append(message, slices.Concat(frames...)...)
}

func frame(t wire.Type, stream uint32, body ...byte) []byte {
	return wire.AppendFrame(nil, t, stream, body)
}

// plain returns a message with one frame for stream 1.
func plain(t wire.Type, body ...byte) []byte { return build(wire.Header{}, frame(t, 1, body...)) }

var oneSlot = wire.Header{Slots: 1, SlotSize: 512}

func exportMessage(i int) []byte {
	body := make([]byte, wire.GrantSize)
	wire.Grant{Token: wire.Token{byte(i), byte(i >> 8)}, Size: 1, Access: fabric.RemoteRead}.Put(body)
	return build(oneSlot, frame(wire.Export, 1, body...)) // a slot for the answer
}

// withRogue runs test on a connection that a rogue has opened.
func withRogue(t *testing.T, cfg Config, test func(g *rogue, c *Conn)) {
	inRig(t, sim.Config{MaxInline: link.SmallSlot}, cfg, func(r *rig) {
		g, err := r.dialRogue(rogueHello.Marshal())
		r.must(err)
		g.send(plain(wire.Confirm))
		test(g, r.accept())
	})
}

// A script gives a rogue's messages by their numbers.
type script func(i int) []byte

// just repeats the last of messages.
func just(messages ...[]byte) script {
	return func(i int) []byte { return messages[min(i, len(messages)-1)] }
}

// expectViolations checks that each script ends the rogue's trunk with an error that has the
// script's name in it, and no other trunk.
func expectViolations(t *testing.T, cfg Config, scripts map[string]script) {
	for want, message := range scripts {
		t.Run(want, func(t *testing.T) {
			withRogue(t, cfg, func(g *rogue, c *Conn) {
				a, b := g.r.pair()
				for i := 0; i < 2*wire.MaxSlots && c.linkFailure() == nil; i++ {
					g.send(message(i))
				}
				if err := c.linkFailure(); !errors.Is(err, syscall.EPROTO) || !strings.Contains(err.Error(), want) {
					t.Errorf("the trunk ended with %v", err)
				}
				g.r.write(a, []byte("a bystander"))
				_, err := b.Read(make([]byte, 1))
				g.r.must(err)
			})
		})
	}
}

var count = make([]byte, wire.CountSize)

func TestHostileMessages(t *testing.T) {
	none := wire.Header{}
	expectViolations(t, Config{Window: 10_000, Windows: 1}, map[string]script{
		"message of 7 bytes":       just(build(none)[:7]),
		"flags 0x80":               just(build(wire.Header{Flags: 0x80})),
		"slots granted":            just(build(oneSlot)),
		"slots of 16 bytes":        just(build(wire.Header{Slots: 1, SlotSize: 16})),
		"says nothing":             just(build(none)),
		"more recalls":             just(build(wire.Header{Flags: wire.Recall})),
		"claim to have received":   just(build(wire.Header{Received: 9}, frame(wire.Fin, 1))),
		"frame of 7 bytes":         just(plain(wire.Fin)[:15]),
		"unknown type":             just(plain(99)),
		"body of 1 bytes":          just(plain(wire.Fin, 0)),
		"type 3 out of turn":       just(plain(wire.Confirm)),
		"type 2 out of turn":       just(plain(wire.Accept, 0, 1)),
		"opened out of turn":       just(plain(wire.Open)),
		"stream 2, which was":      just(build(none, frame(wire.Data, 2, 0))),
		"stream 0, which was":      just(build(none, frame(wire.Goaway, 0))),
		"before the start":         just(build(none, frame(wire.Open, 2), frame(wire.Data, 2, 0))),
		"after its end":            just(plain(wire.Fin), plain(wire.Data, 1)),
		"beyond the stream's":      just(plain(wire.Data, source[:1000]...)),
		"window of 0 bytes behind": just(build(none, wire.AppendWindow(nil, 1, 1, 0))),
		"window of 1073741824":     just(build(none, wire.AppendWindow(nil, 1, 0, 1<<30))),
		"limit goes from":          just(build(none, wire.AppendCount(nil, wire.Limit, 0, math.MaxUint64))),
		"ended twice":              just(plain(wire.Fin)),
		"claim to have read":       just(build(none, wire.AppendCount(nil, wire.Close, 1, 1))),
		"with 1 streams open":      just(build(none, frame(wire.Bye, 0))),
		"belongs to no proof":      just(announce(1)),
		"was not agreed on":        just(exportMessage(0)),
		"beyond the trunk's": just(
			build(none, frame(wire.Open, 2), frame(wire.Data, 1, source[:1000]...)),
			build(none, frame(wire.Confirm, 2)),
			build(none, frame(wire.Data, 1, source[:500]...), frame(wire.Data, 2, source[:500]...))),
		"more than 65536 streams": func(i int) []byte { return opens(2+200*i, 200, oneSlot) },
	})
}

func TestHostileExports(t *testing.T) {
	token := make([]byte, wire.TokenSize)
	expectViolations(t, Config{RemoteMemory: true}, map[string]script{
		"opened out of turn":     just(build(wire.Header{}, frame(wire.Open, 2))),
		"repeated":               just(exportMessage(0)),
		"one too many":           exportMessage,
		"of an unknown export":   just(plain(wire.Revoke, token...)),
		"that awaits none":       just(plain(wire.Noted, token...)),
		"that was not revoked":   just(plain(wire.Release, token...)),
		"export of 0 bytes at 0": just(plain(wire.Export, make([]byte, wire.GrantSize)...)),
	})
}

// opens returns a message with n Open frames, from stream first on.
func opens(first, n int, h wire.Header) []byte {
	var frames []byte
	for i := range n {
		frames = wire.AppendFrame(frames, wire.Open, uint32(first+i), nil)
	}
	return build(h, frames)
}

func TestDialsThatAreNeverConfirmedKeepNobodyOut(t *testing.T) {
	withRogue(t, Config{}, func(g *rogue, _ *Conn) {
		for i := range 50 {
			g.send(opens(2+200*i, 200, oneSlot))
		}
		g.r.takes(0, time.Millisecond, func() { g.r.pair() })
	})
}

func TestStreamsThatHaveEndedAreForgottenWithoutCredit(t *testing.T) {
	inRig(t, sim.Config{SeparateQueues: true}, Config{}, func(r *rig) {
		stop := r.stoppable()
		c, _ := r.pair()
		defer stop()()
		var last weak.Pointer[Conn]
		for i := range 500 {
			ctx, cancel := context.WithCancel(r.t.Context())
			time.AfterFunc(time.Millisecond, func() {
				c.runner.mu.Lock()
				defer c.runner.mu.Unlock()
				if i == 100 {
					last = weak.Make(connOf(c.runner.trunk.Streams()[102]))
				}
				cancel()
			})
			_, err := r.engine.Dial(ctx, netip.AddrPort{}, r.ln.Addr(), r.cfg)
			r.want(err, context.Canceled)
		}
		if runtime.GC(); last.Value() != nil {
			t.Error("a dial that was cancelled long ago is still in memory")
		}
	})
}

func changed(change func(*wire.Hello)) []byte {
	h := rogueHello
	change(&h)
	return h.Marshal()
}

var badHellos = [][]byte{
	nil, []byte("GET / HTTP/1.1\r\n"), rogueHello.Marshal()[:12],
	changed(func(h *wire.Hello) { h.Window = 1 }),
	changed(func(h *wire.Hello) { h.Slots = 1 }),
	changed(func(h *wire.Hello) { h.SlotSize = 1 }),
}

func TestHostileDialer(t *testing.T) {
	inRig(t, sim.Config{MaxInline: link.SmallSlot}, Config{}, func(r *rig) {
		for _, hello := range badHellos {
			_, err := r.dialRogue(hello)
			rejected := (*fabric.RejectedError)(nil)
			if !errors.As(err, &rejected) || !bytes.HasPrefix(rejected.Data, wire.RefusedHello.Marshal()) {
				t.Errorf("hello %q gave %v", hello, err)
			}
		}

		// One never confirms, and one sends bytes without confirming.
		before := r.net.Usage().Endpoints
		_, err := r.dialRogue(rogueHello.Marshal())
		r.must(err)
		g, err := r.dialRogue(rogueHello.Marshal())
		r.must(err)
		g.send(plain(wire.Data, 1))
		time.Sleep(openTimeout + time.Second)
		if got := r.net.Usage().Endpoints - before; got != 2 || r.ln.backlog.len() > 0 {
			t.Errorf("%d endpoints beside the rogues' own, and a backlog of %d", got-2, r.ln.backlog.len())
		}
		r.pair()
	})
}

func TestDialerOfALaterVersion(t *testing.T) {
	inRig(t, sim.Config{MaxInline: link.SmallSlot}, Config{}, func(r *rig) {
		g, err := r.dialRogue(changed(func(h *wire.Hello) { h.Version, h.Features = 7, 0xfff0 }))
		r.must(err)
		g.send(plain(wire.Confirm))
		g.send(plain(wire.Data, 1))
		_, err = r.accept().Read(make([]byte, 1))
		r.must(err)
	})
}

func TestHostileListener(t *testing.T) {
	for _, reply := range append(slices.Clone(badHellos), changed(func(h *wire.Hello) { h.Version = 1 }), changed(func(h *wire.Hello) { h.Version = 3 })) {
		inRig(t, sim.Config{}, Config{}, func(r *rig) {
			ln, err := r.net.Listen(netip.AddrPortFrom(sim.Host, 0), rogueOptions)
			r.must(err)
			dialled := make(chan error)
			go func() {
				_, err := r.engine.Dial(r.t.Context(), netip.AddrPort{}, ln.Addr(), r.cfg)
				dialled <- err
			}()
			req, err := ln.Next()
			r.must(err)
			g := r.newRogue(req.Open())
			_, err = g.ep.Handshake(r.t.Context(), reply, ignoreDown)
			r.must(err)
			r.want(<-dialled, syscall.EPROTO)
		})
	}
}

// FuzzReceive feeds the engine messages, each behind a length byte. Whatever they
// say, it must not panic, misuse its device, leak, or invent bytes.
func FuzzReceive(f *testing.F) {
	join := func(messages ...[]byte) (script []byte) {
		for _, message := range messages {
			script = append(append(script, byte(len(message))), message...)
		}
		return script
	}
	f.Add(false, join(build(wire.Header{Flags: wire.Starved, Slots: 2, SlotSize: 512}, frame(wire.Data, 1, source[:48]...)), plain(wire.Fin)))
	f.Add(false, join(build(wire.Header{Flags: wire.Recall, Received: 1}), plain(wire.Shutdown, count...), plain(wire.Close, count...)))
	f.Add(false, join(
		build(oneSlot, frame(wire.Open, 2), frame(wire.Open, 3), frame(wire.Blocked, 1)),
		build(oneSlot, frame(wire.Confirm, 2), frame(wire.Data, 2, 7), frame(wire.Reset, 3, count...)),
		build(oneSlot, wire.AppendWindow(nil, 1, 500, 4096), wire.AppendCount(nil, wire.Limit, 0, 1<<20+1)),
		build(oneSlot, frame(wire.Close, 1, count...), frame(wire.Close, 2, count...), frame(wire.Bye, 0))))
	f.Add(true, join(exportMessage(0), plain(wire.Revoke, make([]byte, 16)...), plain(wire.Reset, count...)))
	f.Fuzz(func(t *testing.T, remoteMemory bool, script []byte) {
		withRogue(t, Config{RemoteMemory: remoteMemory, SlotSize: wire.MinSlotSize, Window: wire.MinWindow, Windows: 1}, func(g *rogue, c *Conn) {
			g.r.write(c, source[:1000])
			var sent []byte
			for rest := script[:min(len(script), 3000)]; len(rest) > 1; {
				message := rest[1:][:min(max(1, int(rest[0])), len(rest)-1, wire.MinSlotSize)]
				rest = rest[1+len(message):]
				sent = append(sent, bytesOfFirstStream(message)...)
				g.send(message)
			}
			g.r.must(c.SetReadDeadline(time.Now().Add(time.Second)))
			got := make([]byte, len(script)+1)
			if n, _ := c.Read(got); !bytes.HasPrefix(sent, got[:n]) {
				t.Errorf("read %q, which is not a start of %q", got[:n], sent)
			}
		})
	})
}

func bytesOfFirstStream(message []byte) (data []byte) {
	var f wire.Frame
	for frames, err := new(wire.Header).Parse(message); err == nil && len(frames) > 0; {
		if frames, err = f.Parse(frames); err == nil && f.Type == wire.Data && f.Stream == 1 {
			data = append(data, f.Body...)
		}
	}
	return data
}
