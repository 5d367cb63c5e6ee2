package engine

import (
	"bytes"
	"errors"
	"math"
	"net/netip"
	"slices"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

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

const rogueLimit = 1 << 20

var rogueHello = wire.Hello{Version: 1, Features: wire.RemoteMemory, Slots: 256, SlotSize: 512, Limit: rogueLimit}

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
	g := r.newRogue(r.net.Dial(r.t.Context(), netip.AddrPort{}, r.ln.Addr(), rogueOptions))
	reply, err := g.ep.Handshake(r.t.Context(), hello, ignoreDown)
	if err == nil {
		peer, err := wire.ParseHello(reply)
		r.must(err)
		g.slots = peer.Slots
	}
	return g, err
}

// send sends a frame, if the engine grants a slot for it.
func (g *rogue) send(frame []byte) {
	poll := fabric.Poll{Done: make([]fabric.Completion, 0, 64)}
	for tries := 0; g.slots == 0; tries++ {
		if tries == 10 {
			return
		}
		time.Sleep(poller.SlowestTick)
		g.ep.Queue().Poll(&poll)
		for _, done := range poll.Done {
			var h wire.Header
			if _, err := h.Parse(g.buf[done.ID*512:][:min(done.Len, 512)]); done.Err == nil && err == nil {
				g.slots += int(h.Slots)
			}
		}
	}
	g.slots--
	g.r.must(g.ep.Post(&fabric.Batch{Sends: []fabric.Send{{Buf: frame, Inline: true}}}))
	synctest.Wait()
}

func build(h wire.Header, body ...byte) []byte {
	if h.Limit == 0 {
		h.Limit = rogueLimit
	}
	frame := make([]byte, wire.HeaderSize, wire.HeaderSize+len(body))
	h.Put(frame)
	return append(frame, body...)
}

func plain(t wire.Type, body ...byte) []byte { return build(wire.Header{Type: t}, body...) }

func exportFrame(i int) []byte {
	body := make([]byte, wire.WindowSize)
	wire.Window{Token: wire.Token{byte(i), byte(i >> 8)}, Size: 1, Access: fabric.RemoteRead}.Put(body)
	return build(wire.Header{Type: wire.Export, Slots: 1, SlotSize: 512}, body...) // room for the answers
}

// withRogue runs test on a connection that a rogue has opened.
func withRogue(t *testing.T, cfg Config, test func(g *rogue, c *Conn)) {
	inRig(t, sim.Config{MaxInline: smallSlot}, cfg, func(r *rig) {
		g, err := r.dialRogue(rogueHello.Marshal())
		r.must(err)
		g.send(plain(wire.Open))
		test(g, r.accept())
	})
}

func TestHostileFrames(t *testing.T) {
	count, token := make([]byte, wire.CountSize), make([]byte, wire.TokenSize)
	just := func(frames ...[]byte) func(int) []byte {
		return func(i int) []byte { return frames[min(i, len(frames)-1)] }
	}
	// Each is sent again and again, and the key is what the error must say.
	cases := map[string]func(i int) []byte{
		"frame of 15 bytes":      just(plain(wire.Data)[:15]),
		"unknown type":           just(plain(99)),
		"body of 1 bytes":        just(plain(wire.Fin, 0)),
		"out of turn":            just(plain(wire.Open)),
		"beyond the limit":       just(plain(wire.Data, source[:1000]...)),
		"limit falls":            just(build(wire.Header{Type: wire.Data, Limit: rogueLimit - 1}, 0)),
		"too far ahead":          just(build(wire.Header{Type: wire.Data, Limit: math.MaxUint64}, 0)),
		"slots granted":          just(build(wire.Header{Type: wire.Data, Slots: 1, SlotSize: 512})),
		"slots of 8 bytes":       just(build(wire.Header{Type: wire.Data, Slots: 1, SlotSize: 8})),
		"says nothing":           just(plain(wire.Data)),
		"that says nothing":      func(i int) []byte { return build(wire.Header{Type: wire.Data, Limit: rogueLimit + uint64(i+1)}) },
		"without a question":     just(build(wire.Header{Type: wire.Data, Flags: wire.Answer})),
		"more recalls":           just(build(wire.Header{Type: wire.Data, Flags: wire.Recall})),
		"second Fin":             just(plain(wire.Fin)),
		"after the end":          just(plain(wire.Fin), plain(wire.Data, 1)),
		"after Close":            just(plain(wire.Close, count...)),
		"claim to have read":     just(plain(wire.Close, bytes.Repeat([]byte{1}, wire.CountSize)...)),
		"repeated":               just(exportFrame(0)),
		"one too many":           exportFrame,
		"of an unknown export":   just(plain(wire.Revoke, token...)),
		"that awaits none":       just(plain(wire.Noted, token...)),
		"that was not revoked":   just(plain(wire.Release, token...)),
		"export of 0 bytes at 0": just(plain(wire.Export, make([]byte, wire.WindowSize)...)),
	}
	for want, frame := range cases {
		t.Run(want, func(t *testing.T) {
			withRogue(t, Config{RemoteMemory: true, Window: 10_000}, func(g *rogue, c *Conn) {
				a, b := g.r.pair()
				for i := 0; i < 2*wire.MaxSlots && c.failure() == nil; i++ {
					g.send(frame(i))
				}
				if err := c.failure(); !errors.Is(err, syscall.EPROTO) || !strings.Contains(err.Error(), want) {
					t.Errorf("the connection ended with %v", err)
				}
				g.r.write(a, []byte("a bystander"))
				_, err := b.Read(make([]byte, 1))
				g.r.must(err)
			})
		})
	}
}

func (c *Conn) failure() error {
	time.Sleep(poller.SlowestTick)
	c.mu.Lock()
	defer c.unlock()
	return c.life.cause
}

func TestExportWithoutTheFeature(t *testing.T) {
	withRogue(t, Config{}, func(g *rogue, c *Conn) {
		g.send(exportFrame(0))
		g.r.want(readToEnd(c), syscall.EPROTO)
	})
}

func changed(change func(*wire.Hello)) []byte {
	h := rogueHello
	change(&h)
	return h.Marshal()
}

var badHellos = [][]byte{
	nil, []byte("GET / HTTP/1.1\r\n"), rogueHello.Marshal()[:12],
	changed(func(h *wire.Hello) { h.Version = 0 }),
	changed(func(h *wire.Hello) { h.Slots = 1 }),
	changed(func(h *wire.Hello) { h.SlotSize = 1 }),
}

func TestHostileDialer(t *testing.T) {
	inRig(t, sim.Config{MaxInline: smallSlot}, Config{}, func(r *rig) {
		for _, hello := range badHellos {
			_, err := r.dialRogue(hello)
			rejected := (*fabric.RejectedError)(nil)
			if !errors.As(err, &rejected) || !bytes.HasPrefix(rejected.Data, wire.RefusedHello.Marshal()) {
				t.Errorf("hello %q gave %v", hello, err)
			}
		}

		// One never opens, and one sends bytes without opening.
		before := r.net.Usage().Endpoints
		_, err := r.dialRogue(rogueHello.Marshal())
		r.must(err)
		g, err := r.dialRogue(rogueHello.Marshal())
		r.must(err)
		g.send(plain(wire.Data, 1))
		time.Sleep(openTimeout + time.Second)
		if got := r.net.Usage().Endpoints - before; got != 2 || len(r.ln.ready) > 0 || len(r.ln.backlog) > 0 {
			t.Errorf("%d endpoints beside the rogues' own, and a backlog of %d", got-2, len(r.ln.backlog))
		}
		r.pair()
	})
}

func TestDialerOfALaterVersion(t *testing.T) {
	inRig(t, sim.Config{MaxInline: smallSlot}, Config{}, func(r *rig) {
		hello := append(changed(func(h *wire.Hello) { h.Version, h.Features = 7, 0xfffffff0 }), "more"...)
		hello[5] += 4
		g, err := r.dialRogue(hello)
		r.must(err)
		g.send(plain(wire.Open))
		g.send(plain(wire.Data, 1))
		_, err = r.accept().Read(make([]byte, 1))
		r.must(err)
	})
}

func TestHostileListener(t *testing.T) {
	for _, reply := range append(slices.Clone(badHellos), changed(func(h *wire.Hello) { h.Version = 2 })) {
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

// FuzzReceive feeds the engine frames, each behind a length byte. Whatever they
// say, it must not panic, misuse its device, leak, or invent bytes.
func FuzzReceive(f *testing.F) {
	join := func(frames ...[]byte) (script []byte) {
		for _, frame := range frames {
			script = append(append(script, byte(len(frame))), frame...)
		}
		return script
	}
	f.Add(join(build(wire.Header{Type: wire.Data, Flags: wire.Ask | wire.Starved, Slots: 2, SlotSize: 512}, source[:48]...), plain(wire.Fin)))
	f.Add(join(build(wire.Header{Type: wire.Data, Flags: wire.Recall}), build(wire.Header{Type: wire.Close, Flags: wire.Waiting}, make([]byte, 8)...)))
	f.Add(join(exportFrame(0), plain(wire.Revoke, make([]byte, 16)...), plain(wire.Reset, make([]byte, 8)...)))
	f.Fuzz(func(t *testing.T, script []byte) {
		withRogue(t, Config{RemoteMemory: true, SlotSize: wire.MinSlotSize, Window: 2 * wire.MinLimitStep}, func(g *rogue, c *Conn) {
			g.r.write(c, source[:1000])
			var sent []byte
			for rest := script[:min(len(script), 2000)]; len(rest) > 1; {
				frame := rest[1:][:min(max(1, int(rest[0])), len(rest)-1, wire.MinSlotSize)]
				rest = rest[1+len(frame):]
				var h wire.Header
				if body, err := h.Parse(frame); err == nil && h.Type == wire.Data {
					sent = append(sent, body...)
				}
				g.send(frame)
			}
			g.r.must(c.SetReadDeadline(time.Now().Add(time.Second)))
			got := make([]byte, len(script)+1)
			if n, _ := c.Read(got); !bytes.HasPrefix(sent, got[:n]) {
				t.Errorf("read %q, which is not a start of %q", got[:n], sent)
			}
		})
	})
}
