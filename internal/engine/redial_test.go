package engine

import (
	"errors"
	"net/netip"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/rdmanet/rdmanet/internal/engine/link"
	"github.com/rdmanet/rdmanet/internal/engine/wire"
	"github.com/rdmanet/rdmanet/internal/transport/fabric"
	"github.com/rdmanet/rdmanet/internal/transport/sim"
)

// These tests have a rogue redial the trunk of an honest dialer.

func redialOf(key wire.Key, epoch uint32) wire.Redial {
	return wire.Redial{Link: wire.Hello{Slots: wire.MinSlots, SlotSize: 512}, Token: key.Name(), Epoch: epoch}
}

func (r *rig) redialAsRogue(data []byte) (g *rogue, reply []byte, err error) {
	g = r.newRogue(r.net.Dial(r.t.Context(), netip.AddrPort{}, r.ln.Addr(), rogueOptions))
	reply, err = g.ep.Handshake(r.t.Context(), data, ignoreDown)
	g.slots = wire.MinSlots
	return g, reply, err
}

func (r *rig) wantRefusal(data []byte, want wire.Refusal) {
	r.t.Helper()
	_, _, err := r.redialAsRogue(data)
	var rejected *fabric.RejectedError
	if !errors.As(err, &rejected) {
		r.t.Fatalf("error is %v, want a refusal", err)
	}
	if why, err := wire.ParseRefusal(rejected.Data); why != want {
		r.t.Fatalf("refused with %d, %v; want %d", why, err, want)
	}
}

// wantUndisturbed checks that the connection works, and that its trunk has had that many links more.
func (r *rig) wantUndisturbed(a, b *Conn, links uint64) {
	r.t.Helper()
	time.Sleep(2 * openTimeout)
	r.write(a, source[:9])
	r.expect(b, source[:9])
	if s := b.Stats(); s.LinkLosses != links || s.Returns != links {
		r.t.Errorf("the listener has %+v", s)
	}
}

var strangersNetwork = sim.Config{MaxInline: link.SmallSlot, Retries: card.Retries}

func TestAStrangerCannotRedial(t *testing.T) {
	inRig(t, strangersNetwork, Config{}, func(r *rig) {
		a, b := r.talking()
		key, other := a.runner.recovery.ticket.Key, wire.NewKey()
		r.wantRefusal(redialOf(other, 1).Marshal(other, wire.Dialer), wire.RefusedTrunk)
		r.wantRefusal(redialOf(key, 1).Marshal(other, wire.Dialer), wire.RefusedTrunk)
		r.wantRefusal(redialOf(key, 1).Marshal(key, wire.Acceptor), wire.RefusedTrunk)
		laterEpoch := redialOf(key, 1).Marshal(key, wire.Dialer)
		laterEpoch[16]++
		r.wantRefusal(laterEpoch, wire.RefusedTrunk)
		r.wantUndisturbed(a, b, 0)
	})
}

func TestARepeatedRedialIsRefused(t *testing.T) {
	inRig(t, strangersNetwork, Config{}, func(r *rig) {
		a, b := r.talking()
		a.runner.ep.transportDown(errInjected)
		time.Sleep(time.Second)
		key := a.runner.recovery.ticket.Key
		r.wantRefusal(redialOf(key, 1).Marshal(key, wire.Dialer), wire.RefusedBacklog)
		r.wantUndisturbed(a, b, 1)
	})
}

// The rogue has seen a redial that never arrived, and a Resume on another link.
func TestAnOverheardRedialTakesNothingOver(t *testing.T) {
	for _, first := range []func(wire.Key) []byte{
		func(k wire.Key) []byte {
			return frame(wire.Resume, 0, wire.Resumption{Link: 9}.Marshal(k, wire.Dialer, wire.NewNonce())...)
		},
		func(wire.Key) []byte { return frame(wire.Reset, 1, make([]byte, wire.CountSize)...) },
		func(wire.Key) []byte { return frame(wire.Bye, 0) },
		nil,
	} {
		inRig(t, strangersNetwork, Config{}, func(r *rig) {
			a, b := r.talking()
			key := a.runner.recovery.ticket.Key
			g, _, err := r.redialAsRogue(redialOf(key, 1).Marshal(key, wire.Dialer))
			if r.must(err); first != nil {
				g.send(build(wire.Header{}, first(key)))
			}
			r.wantUndisturbed(a, b, 0)
		})
	}
}

func TestAResumeBeyondWhatWasSentEndsTheTrunk(t *testing.T) {
	inRig(t, strangersNetwork, Config{}, func(r *rig) {
		a, b := r.talking()
		key := a.runner.recovery.ticket.Key
		g, reply, err := r.redialAsRogue(redialOf(key, 1).Marshal(key, wire.Dialer))
		r.must(err)
		answer, err := wire.ParseRedial(reply, key, wire.Acceptor)
		r.must(err)
		resume := wire.Resumption{Received: 1 << 40, Link: 1}.Marshal(key, wire.Dialer, answer.Token)
		g.send(build(wire.Header{}, frame(wire.Resume, 0, resume...)))
		r.want(readToEnd(b), syscall.EPROTO)
	})
}

func TestOnlyAddressesInTheSubnetsOfCardsAreDialled(t *testing.T) {
	addr, prefix := netip.MustParseAddr, netip.MustParsePrefix
	r := &runner{recovery: &recovery{first: fabric.Info{
		Local: netip.MustParseAddrPort("10.0.0.1:5"), Remote: netip.MustParseAddrPort("10.0.0.9:6"),
	}}}
	own := []netip.Prefix{prefix("10.0.0.1/24"), prefix("10.0.0.2/24"), prefix("10.0.1.1/24")}
	var got []netip.Addr
	for _, w := range r.otherCards(own, []netip.Addr{addr("10.0.1.9"), addr("10.0.2.9"), addr("127.0.0.1")}) {
		got = append(got, w.host)
	}
	if want := []netip.Addr{addr("10.0.0.9"), addr("10.0.1.9")}; !slices.Equal(got, want) {
		t.Errorf("the ways lead to %v, want %v", got, want)
	}
}
