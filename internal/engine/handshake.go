package engine

import (
	"context"
	"net/netip"

	"github.com/rdmanet/rdmanet/internal/engine/link"
	"github.com/rdmanet/rdmanet/internal/engine/onesided"
	"github.com/rdmanet/rdmanet/internal/engine/trunk"
	"github.com/rdmanet/rdmanet/internal/engine/wire"
	"github.com/rdmanet/rdmanet/internal/transport/fabric"
)

// hello returns this end's offer, which grants the receives queued so far.
func (r *runner) hello() wire.Hello {
	h := wire.Hello{
		Version: wire.Version, Soft: r.info.Soft, Beacon: r.info.ProbeTarget, ReadDepth: r.info.ReadDepth,
		Shares: !r.cfg.DisableSharing, Window: r.cfg.Window, Windows: r.cfg.Windows, Addresses: r.sumAddresses(),
	}
	h.Slots, h.SlotSize = r.link.FirstGrant()
	if r.cfg.RemoteMemory {
		h.Features |= wire.RemoteMemory
		if r.info.Atomics {
			h.Features |= wire.Atomics
		}
	}
	return h
}

func (r *runner) sumAddresses() uint32 {
	dialer, listener := r.ends()
	return wire.SumAddresses(*dialer, *listener)
}

func (r *runner) ends() (dialer, listener *netip.AddrPort) {
	if r.listener == nil {
		return &r.info.Local, &r.info.Remote
	}
	return &r.info.Remote, &r.info.Local
}

// handshake posts the first receives and sends hello.
func (r *runner) handshake(ctx context.Context, hello wire.Hello) (reply []byte, err error) {
	_, err = r.link.Post()
	if err != nil {
		return nil, err
	}
	r.unlocked(func() { reply, err = r.ep.Handshake(ctx, hello.Marshal(), r.transportDown) })
	return reply, err
}

// agree takes in the peer's hello. Through NAT or a proxy, another dial to the same address
// might reach another listener, so the trunk is shared only if both ends see the same addresses.
func (r *runner) agree(ours, theirs wire.Hello) error {
	if ep, ok := r.ep.(fabric.ReadDepthNegotiator); ok {
		r.info.ReadDepth = ep.PeerReadDepth(theirs.ReadDepth)
	}
	r.peerSoft = theirs.Soft
	err := r.link.Agree(theirs)
	if err != nil {
		return err
	}
	var memory trunk.Memory
	if features := ours.Features & theirs.Features; features&wire.RemoteMemory != 0 {
		// A device's atomics need not be those of RFC 7306, which soft has.
		r.enableRemoteMemory(features&wire.Atomics != 0 && ours.Soft == theirs.Soft)
		memory = r.memory
	}
	shared := ours.Shares && theirs.Shares && memory == nil && ours.Addresses == theirs.Addresses
	r.trunk.Agree(theirs, shared, memory)
	return nil
}

func (r *runner) enableRemoteMemory(atomics bool) {
	r.memory = onesided.New(onesided.Connection{
		Host: (*handler)(r), Lock: &r.mu, Member: r.member, Info: &r.info, Batch: r.link.Batch(),
		Endpoint: r.ep, Probe: r.link.ProbeRequest(), FirstID: r.member.Tag() | uint64(link.KindOneSided), Atomics: atomics,
	})
}

// reportLoopback gives both ends the addresses that TCP would, where the
// transport has gone through another address in place of a loopback one.
func (r *runner) reportLoopback(dialled netip.Addr) {
	dialer, listener := r.ends()
	if !dialled.IsValid() || listener.Addr().IsLoopback() {
		return
	}
	from := netip.IPv6Loopback()
	if dialled.Is4() {
		from = netip.AddrFrom4([4]byte{127, 0, 0, 1})
	}
	*listener = netip.AddrPortFrom(dialled, listener.Port())
	*dialer = netip.AddrPortFrom(from, dialer.Port())
}
