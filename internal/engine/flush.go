package engine

import "github.com/rdmanet/rdmanet/internal/engine/wire"

// This file decides what is sent next, and hands it to the device.

// maxPosts bounds one flush. Where Post itself completes work, a long transfer could
// otherwise keep the lock until its end.
const maxPosts = 16

// flush posts everything that is due and can be sent.
func (c *Conn) flush() {
	for posts := 1; c.phase == connected; posts++ {
		if c.compose(); len(c.batch.Sends)+len(c.batch.Recvs) == 0 || !c.post() {
			break
		}
		if posts == maxPosts {
			c.sweepSoon() // which flushes again
			break
		}
	}
	if c.phase == connected && c.closer.done(c.prober.answered) {
		c.engine.silentHosts.forget(c.info.Remote.Addr())
		c.finish()
	}
	c.member.Watch(c.tx.holding && c.phase != finished) // the peer's answer must send what is held
}

// post hands the batch to the device, and reports whether that has freed something
// that may let more be sent.
func (c *Conn) post() (again bool) {
	b := &c.batch
	c.stats.DeviceCalls++
	if len(b.Sends) > 0 {
		c.stats.Doorbells++
	}
	err := c.ep.Post(b)
	b.Recvs, b.Sends = b.Recvs[:0], b.Sends[:0]
	if again = c.tx.posted(); again {
		c.writes.ready.Wake()
	}
	for i := range b.Done {
		c.complete(&b.Done[i])
		again = true
	}
	if b.Done = b.Done[:0]; err != nil {
		c.abort(err)
	}
	return again
}

// compose adds to the batch the open frame, then control frames, then probes and
// one-sided work.
func (c *Conn) compose() {
	if c.reads.disabled && !c.reads.copying {
		c.rx.dropAll()
	}
	if !c.writes.copying && c.closer.maySend() {
		if c.tx.isOpen() && (!c.tx.holding || c.controlDue()) {
			c.seal(wire.Data, 0)
		}
		if c.mustProbeBeforeClose() && c.prober.covered != c.tx.written {
			c.prober.want()
			c.postProbe()
		}
		for more := true; more && c.controlDue() && c.tx.canOpen(); {
			more = c.sendControl()
		}
	}
	if c.prober.wanted {
		c.postProbe()
	}
	if c.memory != nil {
		c.memory.Post()
	}
}

// postProbe adds the probe that is wanted to the batch, if there is room for it.
func (c *Conn) postProbe() {
	if !c.prober.post(&c.batch, c.info.ReadDepth-c.oneSidedReads(), c.engine.clock) {
		return
	}
	if !c.tx.isOpen() {
		c.prober.cover(c.tx.written)
	}
	c.schedule()
}

// mustProbeBeforeClose reports whether Close is due behind bytes that only a probe can
// confirm. A peer may disconnect as soon as it sees Close, so the answer to a probe
// behind that frame may never come.
func (c *Conn) mustProbeBeforeClose() bool {
	return c.closer.state == closeQueued && !c.info.SendsProveArrival() && c.prober.confirmed != c.tx.written
}

// closeAwaitsProbe reports whether Close must still wait for that probe. A soft peer
// answers it before it looks at the next frame, so there it need only be on its way.
func (c *Conn) closeAwaitsProbe() bool {
	return c.mustProbeBeforeClose() && (!c.prober.peerSoft || c.prober.covered != c.tx.written)
}

// controlDue reports whether there is news that cannot wait for a frame of bytes.
func (c *Conn) controlDue() bool {
	return c.rx.grantDue() || c.emptyFrameDue() || c.closer.frameDue() || c.memory != nil && c.memory.NoticeDue()
}

func (c *Conn) emptyFrameDue() bool { return c.rx.newsDue() || c.tx.credit.recalled > 0 }

// sendControl sends the most urgent control frame, and reports whether another
// may follow.
func (c *Conn) sendControl() bool {
	if c.closer.frameDue() && c.closer.closed() {
		if !c.closeAwaitsProbe() {
			c.sendEnd() // which may take the last slot, since nothing follows it
		}
		return false
	}
	granting := c.rx.refill()
	switch {
	case !granting && !c.tx.credit.hasSpareSlot():
		return false
	// The frame of Shutdown releases every export, and a frame can overtake a read.
	case c.closer.frameDue() && (c.closer.inUse() || c.oneSidedReads() == 0):
		c.sendEnd()
	case c.memory != nil && c.memory.NoticeDue():
		var body [wire.WindowSize]byte
		t, n := c.memory.TakeNotice(body[:])
		c.sendFrame(t, 0, body[:n])
	case granting || c.emptyFrameDue():
		c.sendFrame(wire.Data, 0, nil)
	default:
		return false // a grant is due, but there are no buffers for one
	}
	return true
}

// sendEnd sends the Fin, Close or Reset that is due.
func (c *Conn) sendEnd() {
	t, flags := c.closer.takeFrame()
	if t == wire.Fin {
		c.sendFrame(t, flags, nil)
		return
	}
	var count [wire.CountSize]byte
	wire.PutCount(count[:], c.rx.read)
	c.sendFrame(t, flags, count[:])
	c.closer.proof = c.prober.want()
}

// sendFrame adds a control frame to the batch. The caller has checked canOpen.
func (c *Conn) sendFrame(t wire.Type, flags wire.Flags, body []byte) {
	c.tx.openSmall(body)
	c.seal(t, flags)
}

// seal adds the open frame to the batch, with all credit that is worth sending.
func (c *Conn) seal(t wire.Type, flags wire.Flags) {
	h := wire.Header{Type: t, Flags: flags}
	c.rx.addCredit(&h)
	c.tx.seal(&h)
}
