package engine

import (
	"net/netip"

	"github.com/rdmanet/rdmanet/internal/engine/onesided"
	"github.com/rdmanet/rdmanet/internal/engine/trunk"
	"github.com/rdmanet/rdmanet/internal/engine/wire"
)

// This file holds what the two ends of a trunk's first handshake have in common.

// hello returns this end's offer, which grants the receives queued so far.
func (r *runner) hello() wire.Hello {
	h := r.ep.offer()
	h.Version, h.Shares, h.Addresses = wire.Version, !r.cfg.DisableSharing, r.sumAddresses()
	h.Window, h.Windows = r.cfg.Window, r.cfg.Windows
	if r.cfg.RemoteMemory {
		h.Features |= wire.RemoteMemory
	}
	if r.cfg.OutageTimeout > 0 {
		h.Features |= wire.Recovery
	}
	return h
}

// recovers reports whether a trunk with these hellos can outlive its link. Between two soft
// ends the link is a TCP connection, which rides out an outage by itself.
func recovers(ours, theirs wire.Hello) bool {
	return ours.Features&theirs.Features&wire.Recovery != 0 && (!ours.Soft || !theirs.Soft)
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

// agree takes in the peer's hello. Through NAT or a proxy, another dial to the same address
// might reach another listener, so the trunk is shared only if both ends see the same addresses.
func (r *runner) agree(ours, theirs wire.Hello) error {
	err := r.ep.agree(theirs)
	if err != nil {
		return err
	}
	r.info.ReadDepth = r.ep.info.ReadDepth
	var memory trunk.Memory
	if ours.Features&theirs.Features&wire.RemoteMemory != 0 {
		r.memory, r.memoryOn = onesided.New(&r.mu, r.ep.forMemory(0)), r.ep
		memory = r.memory
	}
	shared := ours.Shares && theirs.Shares && memory == nil && ours.Addresses == theirs.Addresses
	r.trunk.Agree(theirs, shared, memory)
	return nil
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
