package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"syscall"
	"time"

	"github.com/rdmanet/rdmanet/internal/deadline"
	"github.com/rdmanet/rdmanet/internal/engine/onesided"
	"github.com/rdmanet/rdmanet/internal/engine/trunk"
	"github.com/rdmanet/rdmanet/internal/os/pages"
	"github.com/rdmanet/rdmanet/internal/transport/fabric"
)

// WriteRegion sends ordinary frames, so the peer cannot tell it from Write. The device
// gathers each message from two places: headers of ours, and a body in the region.
//
// A posted message cannot be called back. It is covered by credit, though, so the peer's
// device takes it whatever the peer's process does. Only a failed path or host can hold
// it up. Where a process plays the device, at either end, the bytes are copied instead.

// acknowledgementWait is longer than a running peer takes to answer.
const acknowledgementWait = 5 * time.Millisecond

var (
	errRegionStuck = fabric.Failure(syscall.ECONNABORTED, "a WriteRegion on the trunk was interrupted, and the peer did not take the bytes that were on their way")

	errDMABufOnSoft = fmt.Errorf("%w: a DMA-BUF needs an RDMA device, and the network soft has none", errors.ErrUnsupported)
	errDMABufNoTail = fmt.Errorf("%w: to send from a DMA-BUF, the device must take two buffers in one send", errors.ErrUnsupported)
)

// WriteRegion is Write for n bytes at off in region. However it ends, nothing reads the
// memory once it has returned.
func (c *Conn) WriteRegion(region *onesided.Region, off, n int) (int, error) {
	p, err := region.Slice(off, n)
	if err != nil {
		return 0, err
	}
	if err := region.Err(); err != nil {
		return 0, err
	}
	r, k := c.runner, writeCall{call: call{who: &c.writes, timeout: forever}, region: region}
	r.mu.Lock()
	defer r.unlock()
	n, err = c.beginWrite(&k, n)
	if !k.entered {
		return n, err
	}
	defer c.writes.leave()
	err = region.Lend((*owner)(c))
	if err != nil {
		return 0, err
	}
	defer region.Return((*owner)(c))
	sent := 0
	for sent < len(p) && err == nil { // once for each link
		n, err = c.sendRegion(&k, p[sent:])
		sent += n
	}
	return sent, err
}

// sendRegion sends p, or as much of it as the present link lasts for.
func (c *Conn) sendRegion(k *writeCall, p []byte) (int, error) {
	e, isDMABuf := c.runner.ep, k.region.IsDMABuf()
	switch inPlace := e.phase == connected && e.raw.Domain() != nil; {
	case inPlace && (!e.peerSoft || isDMABuf):
		return c.sendInPlace(k, e, p)
	case !isDMABuf:
		return c.sendCopy(k, p)
	case e.phase != connected:
		err := c.writeErr(k)
		if err == nil {
			c.stream.WatchWritable()
			c.wait(context.Background(), &c.writes, nil)
		}
		return 0, err
	case e.info.Soft:
		return 0, errDMABufOnSoft
	case e.info.WhyNoTail != "":
		return 0, fmt.Errorf("%w: %s", errDMABufNoTail, e.info.WhyNoTail)
	}
	return 0, errDMABufNoTail
}

// RegionClosed implements [onesided.Borrower].
func (o *owner) RegionClosed() {
	o.runner.mu.Lock()
	defer o.runner.mu.Unlock()
	o.writes.ready.Wake()
}

// sendCopy writes p, which is part of a region, as Write would, but survives a fault in it.
func (c *Conn) sendCopy(k *writeCall, p []byte) (sent int, err error) {
	for sent < len(p) && err == nil {
		l, n := c.lend(len(p)-sent >= bulkRead), 0
		c.runner.withoutLock(func() { err = pages.Guard(func() { n = copy(l.bytes, p[sent:]) }) })
		err = cmp.Or(err, c.writeErr(k))
		if err == nil {
			n, err = c.writeLoan(k, &l, n)
			sent += n
		}
		c.takeBack(&l)
	}
	return sent, err
}

// sendInPlace has e's device send p, which is part of a region.
func (c *Conn) sendInPlace(k *writeCall, e *endpoint, p []byte) (int, error) {
	key, err := c.sourceKey(k, e)
	if errors.Is(err, syscall.ENODEV) && c.runner.mayRecover() {
		e.abort(err)
	}
	switch {
	case e.phase != connected:
		return 0, c.writeErr(k)
	case err != nil:
		return 0, err
	}
	left, err := c.send(k, trunk.Write{Bytes: p, InPlace: true, Key: key, DeviceOnly: k.region.IsDMABuf()})
	sent := len(p) - len(left.Bytes)
	if sent == 0 {
		return 0, err
	}
	return sent, cmp.Or(err, c.awaitRegionSent(k, e))
}

// sourceKey returns the key under which e's device reads the region. A registration can take
// seconds, so it runs in the background, where it carries on if this call is interrupted.
func (c *Conn) sourceKey(k *writeCall, e *endpoint) (uint32, error) {
	r, region := c.runner, k.region
	if key, ok := region.SourceKey(e.raw.Domain()); ok {
		return key, nil
	}
	var made struct {
		key  uint32
		err  error
		done bool // the lock guards it
	}
	go func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		if e.phase < detached {
			e.unlocked(func() { made.key, made.err = region.MakeSource(e.raw) })
		}
		made.done = true
		c.writes.ready.Wake()
	}()
	for !made.done {
		if err := c.writeErr(k); err != nil {
			return 0, err
		}
		c.wait(context.Background(), &c.writes, nil)
	}
	return made.key, cmp.Or(made.err, c.writeErr(k))
}

// awaitRegionSent waits until e is done with the region, and returns an error if the bytes
// have neither been sent nor been kept for another link. Once the call has been interrupted,
// messages must keep leaving, or else the link is ended to make the device let go.
func (c *Conn) awaitRegionSent(k *writeCall, e *endpoint) error {
	r, s, last := c.runner, &c.stream, c.stream.LastMessage()
	if e.regionWriters == nil {
		e.regionWriters = map[*Conn]uint64{}
	}
	e.regionWriters[c] = last
	var interruption error
	for interruption == nil && e.phase == connected && s.AwaitDevice(0) {
		if interruption = c.writeErr(k); interruption == nil {
			c.wait(context.Background(), &c.writes, &r.writeSpins)
		}
	}
	for e.phase == connected && s.AwaitDevice(0) {
		c.awaitMessageSent(e)
	}
	for e.link.Queued(last) > 0 {
		if e.phase == detached {
			r.releaseHeld()
		}
		c.wait(context.Background(), &c.writes, nil)
	}
	c.awaitAcknowledgement(k, e)
	delete(e.regionWriters, c)
	e.finishIfDrained()
	if e.link.Retired() >= last || s.BytesArrived() || e.handedOn && !c.hasEnded() {
		return nil
	}
	for interruption == nil { // the device has failed a message, and the cause is on its way
		if interruption = c.writeErr(k); interruption == nil {
			c.wait(context.Background(), &c.writes, nil)
		}
	}
	return interruption
}

// awaitAcknowledgement waits until the link will not need the region to send its bytes again.
// If the peer's process is slow to say that it has them, they are copied.
func (c *Conn) awaitAcknowledgement(k *writeCall, e *endpoint) {
	id, wait := c.stream.ID(), call{who: &c.writes, timeout: acknowledgementWait}
	for err := c.writeErr(k); err == nil && e.link.KeepsTail(id); {
		err = cmp.Or(c.pause(&wait, &c.runner.writeSpins), c.writeErr(k))
	}
	e.link.CopyTails(id)
}

// wakeRegionWriters wakes the calls of WriteRegion that may be able to return.
func (e *endpoint) wakeRegionWriters() {
	for c, last := range e.regionWriters {
		if e.phase != connected || e.link.Acknowledged() >= last {
			c.writes.ready.Wake()
		}
	}
}

// awaitMessageSent waits until the device is done with the stream's messages, and ends the
// link if none of the trunk's leaves in time. That may end the trunk's other streams too,
// so with any of those it leaves the device all its retries.
func (c *Conn) awaitMessageSent(e *endpoint) {
	r := c.runner
	before, timeout := e.link.Retired(), onesided.WithdrawTimeout
	if r.trunk.Len() > 1 && !r.mayRecover() {
		timeout = max(timeout, r.cfg.deviceRetries())
	}
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	defer deadline.AfterRunning(timeout, cancel).Stop()
	isStuck := func() bool { return e.phase == connected && c.stream.AwaitDevice(0) }
	for ctx.Err() == nil && isStuck() {
		c.wait(ctx, &c.writes, nil)
	}
	e.member.Drain() // a completion may be lying in the queue
	if e.link.Retired() == before && isStuck() {
		e.abort(errRegionStuck)
	}
}
