package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"syscall"

	"github.com/rdmanet/rdmanet/internal/deadline"
	"github.com/rdmanet/rdmanet/internal/engine/onesided"
	"github.com/rdmanet/rdmanet/internal/engine/wire"
	"github.com/rdmanet/rdmanet/internal/os/pages"
	"github.com/rdmanet/rdmanet/internal/transport/fabric"
)

// WriteRegion sends ordinary frames, so the peer cannot tell it from Write. The device
// gathers each from two places: a header of ours, and a body in the region.
//
// A posted frame cannot be called back. It is covered by credit, though, so the peer's
// device takes it whatever the peer's process does. Only a failed link or host can hold
// it up. Where a process plays the device, at either end, the bytes are copied instead.

var (
	errRegionStuck = fabric.Failure(syscall.ECONNABORTED, "WriteRegion was interrupted, and the peer did not take the bytes that were on their way")

	errDMABufOnSoft = fmt.Errorf("%w: a DMA-BUF needs an RDMA device, and the network soft has none", errors.ErrUnsupported)
	errDMABufNoTail = fmt.Errorf("%w: to send from a DMA-BUF, the device must take two buffers in one send", errors.ErrUnsupported)
)

// WriteRegion is Write for n bytes at off in r. However it ends, nothing reads the
// memory once it has returned.
func (c *Conn) WriteRegion(r *onesided.Region, off, n int) (int, error) {
	p, err := r.Slice(off, n)
	if err != nil {
		return 0, err
	}
	c.mu.Lock()
	c.excludeWriters()
	defer c.admitWriters()
	if err := r.Lend((*handler)(c)); err != nil {
		return 0, err
	}
	defer r.Return((*handler)(c))
	if err := c.writeErr(); err != nil || n == 0 {
		dropped, err := c.refuseWrite(n, err)
		return int(dropped), err
	}
	c.noteWrite()
	c.tx.startWrite(n)
	switch inPlace := c.ep.Domain() != nil; {
	case inPlace && (!c.prober.peerSoft || r.IsDMABuf()):
		return c.sendInPlace(r, p)
	case !r.IsDMABuf():
		return c.sendCopy(r, p)
	case c.info.Soft:
		return 0, errDMABufOnSoft
	}
	return 0, errDMABufNoTail
}

// RegionClosed implements [onesided.Borrower]. Unlike the handler's other methods, it
// is called without the lock.
func (h *handler) RegionClosed() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.writes.ready.Wake()
}

func (c *Conn) regionWriteErr(r *onesided.Region) error { return cmp.Or(c.writeErr(), r.Err()) }

// sendCopy writes p, which is part of r, as Write would, but survives a fault in it.
func (c *Conn) sendCopy(r *onesided.Region, p []byte) (sent int, err error) {
	for ; err == nil; err = c.regionWriteErr(r) {
		var room []byte
		if c.phase == connected {
			room = c.tx.reserve(len(p)-sent, false)
		}
		if len(room) == 0 {
			c.awaitRoom()
			continue
		}
		var n int
		c.writes.copying = true
		c.unlocked(func() { err = pages.Guard(func() { n = copy(room, p[sent:]) }) })
		c.writes.copying = false
		if err != nil {
			c.tx.dropEmptyFrame()
			return sent, err
		}
		c.commit(n)
		if sent += n; sent == len(p) {
			break
		}
	}
	return sent, err
}

// sendInPlace has the device send p, which is part of r.
func (c *Conn) sendInPlace(r *onesided.Region, p []byte) (sent int, err error) {
	key, err := c.sourceKey(r)
	for err == nil && sent < len(p) {
		if err = c.regionWriteErr(r); err != nil {
			break
		}
		if n := c.postRegion(p[sent:], key); n > 0 {
			sent += n
		} else {
			c.awaitRegionRoom()
		}
	}
	c.stats.BytesInPlace += uint64(sent)
	return sent, cmp.Or(err, c.awaitRegionFrames(r))
}

// awaitRegionRoom is awaitRoom, but asks for a larger ring only if the link needs one.
func (c *Conn) awaitRegionRoom() {
	starved, tooShort := c.tx.starved, c.tx.ringTooShort() || !c.info.SendsProveArrival()
	if c.awaitRoom(); !tooShort {
		c.tx.starved = starved
	}
}

// sourceKey returns the key under which the device reads r. A registration can take
// seconds, so it runs in the background, where it carries on if this call is interrupted.
func (c *Conn) sourceKey(r *onesided.Region) (uint32, error) {
	if key, ok := r.SourceKey(c.ep.Domain()); ok {
		return key, nil
	}
	var made struct {
		key  uint32
		err  error
		done bool // the lock guards it
	}
	go func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.phase != finished {
			c.unlocked(func() { made.key, made.err = r.MakeSource(c.ep) })
			made.done = true
			c.writes.ready.Wake()
		}
	}()
	for !made.done {
		if err := c.regionWriteErr(r); err != nil {
			return 0, err
		}
		c.member.Wait(context.Background(), &c.writes.ready, nil)
	}
	return made.key, made.err
}

// postRegion posts as much of p as there is room for, and returns that length.
func (c *Conn) postRegion(p []byte, key uint32) (posted int) {
	if c.tx.isOpen() {
		c.flush() // bytes of earlier writes go first
	}
	for posted < len(p) && c.phase == connected && c.closer.maySend() {
		n := min(c.tx.regionRoom(), len(p)-posted)
		if n == 0 {
			break
		}
		h := wire.Header{Type: wire.Data}
		c.rx.addCredit(&h)
		c.tx.sealRegion(&h, p[posted:][:n], key)
		posted += n
	}
	if posted > 0 {
		c.flush()
		c.member.Poll()
	}
	return posted
}

// deviceHasRegion reports whether the device may still read a region, or has yet to
// give the reason why it has not.
func (c *Conn) deviceHasRegion() bool {
	stopped := c.block == nil || c.phase == finished && c.tx.region.flushed
	return !c.tx.regionSent() && !stopped
}

// awaitRegionFrames waits until the device is done with the frames from r, and returns
// an error if it has not sent them all. Once the call has been interrupted they must keep
// leaving, or else the connection is ended to make the device let go.
func (c *Conn) awaitRegionFrames(r *onesided.Region) error {
	defer c.tx.endRegion()
	for c.deviceHasRegion() && c.regionWriteErr(r) == nil {
		c.member.Wait(context.Background(), &c.writes.ready, &c.writes.spins)
	}
	if c.tx.regionSent() {
		return nil
	}
	interruption := c.regionWriteErr(r)
	for c.deviceHasRegion() && c.phase == connected {
		if !c.awaitFrameSent() {
			c.abort(errRegionStuck)
		}
	}
	for c.deviceHasRegion() {
		c.member.Wait(context.Background(), &c.writes.ready, nil)
	}
	if c.tx.regionSent() || c.closer.peerRead == c.tx.written {
		return nil
	}
	return interruption
}

// awaitFrameSent reports whether a frame completes, or the connection ends, within
// onesided.WithdrawTimeout.
func (c *Conn) awaitFrameSent() bool {
	before := c.tx.retired
	moved := func() bool { return c.tx.retired != before || c.phase != connected }
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	defer deadline.AfterRunning(onesided.WithdrawTimeout, cancel).Stop()
	for !moved() && ctx.Err() == nil {
		c.member.Wait(ctx, &c.writes.ready, nil)
	}
	if !moved() {
		c.member.Drain() // the completion may be lying in the queue
	}
	return moved()
}
