package engine

import (
	"net/netip"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/rdmanet/rdmanet/internal/engine/link"
	"github.com/rdmanet/rdmanet/internal/engine/wire"
	"github.com/rdmanet/rdmanet/internal/transport/sim"
)

// These tests have a rogue dial a guarded listener. Package rdmanet tests honest proofs, which need real sockets.

func announce(port uint16) []byte {
	return build(wire.Header{}, frame(wire.Announce, 0, wire.Announcement{Port: port}.Marshal()...))
}

// withGuardedRogue runs test with a rogue that has asked for a source port, and its trunk at the listener.
func withGuardedRogue(t *testing.T, port uint16, test func(g *rogue, r *runner)) {
	inRig(t, sim.Config{MaxInline: link.SmallSlot}, Config{}, func(rig *rig) {
		rig.must(rig.ln.Close())
		ln, err := rig.engine.Listen(rigAddr, ListenConfig{Guarded: true, Config: rig.cfg})
		rig.must(err)
		defer ln.Close()
		rig.ln = ln
		hello := rogueHello
		hello.Port = port
		g, err := rig.dialRogue(hello.Marshal())
		rig.must(err)
		for r := range ln.trunks.Range {
			test(g, r.(*runner))
			return
		}
		t.Fatal("the listener has no trunk")
	})
}

func (r *rig) expectNoConnection() {
	r.t.Helper()
	timeout := make(chan struct{})
	time.AfterFunc(time.Second, func() { close(timeout) })
	_, err := r.ln.AcceptUntil(timeout)
	r.want(err, os.ErrDeadlineExceeded)
}

func (r *runner) cause() error { return (&Conn{runner: r}).linkFailure() }

func TestNoStreamIsAcceptedWithoutAProof(t *testing.T) {
	withGuardedRogue(t, 0, func(g *rogue, _ *runner) {
		g.send(announce(7))
		g.send(plain(wire.Confirm))
		g.send(build(wire.Header{}, frame(wire.Open, 2), frame(wire.Confirm, 2)))
		g.r.expectNoConnection()
	})
}

func TestASharedPortAcceptsNoStreamWithoutAProof(t *testing.T) {
	withGuardedRogue(t, 0, func(g *rogue, _ *runner) {
		g.r.ln.Share()
		g.send(plain(wire.Confirm))
		g.send(build(wire.Header{}, frame(wire.Open, 2)))
		g.send(build(wire.Header{}, frame(wire.Confirm, 2)))
		g.r.expectNoConnection()
	})
}

func TestAProofAdmitsStreamsOnlyForItsLifetime(t *testing.T) {
	withGuardedRogue(t, 0, func(g *rogue, r *runner) {
		r.mu.Lock()
		r.guard.provedAt = r.now()
		r.mu.Unlock()
		open := func(id uint32) {
			g.send(build(wire.Header{}, frame(wire.Open, id)))
			g.send(build(wire.Header{}, frame(wire.Confirm, id)))
		}
		g.send(plain(wire.Confirm))
		first := g.r.accept()
		time.Sleep(proofLifetime - time.Second)
		open(2)
		g.r.accept()
		time.Sleep(time.Second)
		open(3)
		g.r.expectNoConnection()

		g.send(plain(wire.Data, 1))
		_, err := first.Read(make([]byte, 1))
		g.r.must(err)
	})
}

func TestATrunkWithoutAProofEnds(t *testing.T) {
	withGuardedRogue(t, 0, func(g *rogue, r *runner) {
		g.send(announce(7))
		select {
		case <-g.r.ln.ClaimsPending():
		default:
			t.Error("no claim is pending")
		}
		time.Sleep(openTimeout + time.Second)
		g.r.want(r.cause(), errUnproved)
		if g.r.ln.ClaimTo(rigAddr, rogueAddr) != nil {
			t.Error("its claim is left")
		}
	})
}

func TestAClaimIsOnlyForTheDialersOwnAddress(t *testing.T) {
	withGuardedRogue(t, 0, func(g *rogue, _ *runner) {
		g.send(announce(9))
		ln, from := g.r.ln, netip.AddrPortFrom(sim.Host, 9)
		if ln.ClaimTo(rigAddr, netip.AddrPortFrom(sim.Host.Next(), 9)) != nil || ln.ClaimTo(rigAddr, rogueAddr) != nil {
			t.Error("another connection is claimed")
		}
		if ln.ClaimTo(rigAddr, from) == nil {
			t.Error("the connection is not claimed")
		}
	})
}

func TestHostileProofs(t *testing.T) {
	for want, messages := range map[string][][]byte{
		"before the last has ended": {announce(7), announce(7)},
		"a proof from port 8":       {announce(8)},
		"that is not shared":        {build(wire.Header{}, frame(wire.Announce, 0, wire.Announcement{Subject: 1, Port: 7}.Marshal()...))},
		"belongs to no proof":       {build(wire.Header{}, frame(wire.Holding, 0, wire.ProofBody(wholeTrunk)...))},
	} {
		withGuardedRogue(t, 7, func(g *rogue, r *runner) {
			for _, message := range messages {
				g.send(message)
			}
			if err := r.cause(); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("the trunk ended with %v, want %q", err, want)
			}
		})
	}
}
