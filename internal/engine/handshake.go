package engine

import (
	"context"
	"net/netip"

	"github.com/rdmanet/rdmanet/internal/engine/wire"
	"github.com/rdmanet/rdmanet/internal/transport/fabric"
)

// hello returns this end's offer, which grants the receives posted so far.
func (c *Conn) hello() wire.Hello {
	h := wire.Hello{
		Version: wire.Version, Soft: c.info.Soft, Beacon: c.info.ProbeTarget, ReadDepth: c.info.ReadDepth,
		Slots: c.rx.ungranted, SlotSize: c.cfg.SlotSize, Limit: c.cfg.Window,
	}
	c.rx.ungranted = 0
	if c.cfg.RemoteMemory {
		h.Features |= wire.RemoteMemory | wire.UnalignedExports
		if c.info.Atomics {
			h.Features |= wire.Atomics
		}
	}
	return h
}

// handshake posts the first receives and sends hello.
func (c *Conn) handshake(ctx context.Context, hello wire.Hello) (reply []byte, err error) {
	if err := c.ep.Post(&c.batch); err != nil {
		return nil, err
	}
	c.batch.Recvs = c.batch.Recvs[:0]
	c.unlocked(func() { reply, err = c.ep.Handshake(ctx, hello.Marshal(), c.transportDown) })
	c.info = c.ep.Info()
	return reply, err
}

// agree takes in the peer's hello.
func (c *Conn) agree(ours, theirs wire.Hello) (err error) {
	c.tx.credit.add(theirs.Slots, theirs.SlotSize)
	c.tx.credit.limit = uint64(theirs.Limit)
	if ep, ok := c.ep.(fabric.ReadDepthNegotiator); ok {
		c.info.ReadDepth = ep.PeerReadDepth(theirs.ReadDepth)
	}

	p := &c.prober
	if p.request, err = c.ep.Probe(theirs.Beacon); err != nil {
		return err
	}
	p.request.ID, p.peerSoft = c.member.Tag()|idProbe, theirs.Soft
	c.configureProber()

	if features := ours.Features & theirs.Features; features&wire.RemoteMemory != 0 {
		// A device's atomics need not be those of RFC 7306, which soft has.
		c.enableRemoteMemory(features&wire.Atomics != 0 && ours.Soft == theirs.Soft, features&wire.UnalignedExports != 0)
	}
	return nil
}

// reportLoopback gives both ends the addresses that TCP would, where the
// transport has gone through another address in place of a loopback one.
func (c *Conn) reportLoopback(dialled netip.Addr) {
	listener, dialer := &c.info.Local, &c.info.Remote
	if c.dialer {
		listener, dialer = dialer, listener
	}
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

// start lets frames flow.
func (c *Conn) start() {
	c.phase = connected
	c.engine.live.Store(c, nil)
	c.life.startedAt = c.now()
	c.schedule()
}
