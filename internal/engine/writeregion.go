package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"syscall"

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
	switch inPlace := r.ep.Domain() != nil; {
	case inPlace && (!r.peerSoft || region.IsDMABuf()):
		return c.sendInPlace(&k, p)
	case !region.IsDMABuf():
		return c.sendCopy(&k, p)
	case r.info.Soft:
		return 0, errDMABufOnSoft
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

// sendInPlace has the device send p, which is part of a region.
func (c *Conn) sendInPlace(k *writeCall, p []byte) (int, error) {
	key, err := c.sourceKey(k)
	if err != nil {
		return 0, err
	}
	left, err := c.send(k, trunk.Write{Bytes: p, InPlace: true, Key: key})
	sent := len(p) - len(left.Bytes)
	if sent == 0 {
		return 0, err
	}
	return sent, cmp.Or(err, c.awaitRegionSent(k))
}

// sourceKey returns the key under which the device reads the region. A registration can take
// seconds, so it runs in the background, where it carries on if this call is interrupted.
func (c *Conn) sourceKey(k *writeCall) (uint32, error) {
	r, region := c.runner, k.region
	if key, ok := region.SourceKey(r.ep.Domain()); ok {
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
		if r.phase < finished {
			r.unlocked(func() { made.key, made.err = region.MakeSource(r.ep) })
			made.done = true
			c.writes.ready.Wake()
		}
	}()
	for !made.done {
		if err := c.writeErr(k); err != nil {
			return 0, err
		}
		c.wait(context.Background(), &c.writes, nil)
	}
	return made.key, cmp.Or(made.err, c.writeErr(k))
}

// awaitRegionSent waits until the device is done with the region, and returns an error if
// it has not sent it all. Once the call has been interrupted, messages must keep leaving,
// or else the link is ended to make the device let go.
func (c *Conn) awaitRegionSent(k *writeCall) error {
	r, s := c.runner, &c.stream
	r.life.regionWrites++
	var interruption error
	for interruption == nil && s.AwaitDevice(0) {
		if interruption = c.writeErr(k); interruption == nil {
			c.wait(context.Background(), &c.writes, &r.writeSpins)
		}
	}
	for r.phase == connected && s.AwaitDevice(0) {
		c.awaitMessageSent()
	}
	for s.AwaitDevice(0) {
		c.wait(context.Background(), &c.writes, nil)
	}
	r.life.regionWrites--
	r.finishIfDrained()
	if s.BytesLeft() || s.BytesArrived() {
		return nil
	}
	for interruption == nil { // the device has failed a message, and the cause is on its way
		if interruption = c.writeErr(k); interruption == nil {
			c.wait(context.Background(), &c.writes, nil)
		}
	}
	return interruption
}

// awaitMessageSent waits until the device is done with the stream's messages, and ends the
// link if none of the trunk's leaves in time. That would end the trunk's other streams too,
// so with any of those it leaves the device all its retries.
func (c *Conn) awaitMessageSent() {
	r := c.runner
	before, timeout := r.link.Retired(), onesided.WithdrawTimeout
	if r.trunk.Len() > 1 {
		timeout = max(timeout, r.cfg.deviceRetries())
	}
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	defer deadline.AfterRunning(timeout, cancel).Stop()
	for ctx.Err() == nil && c.stream.AwaitDevice(0) {
		c.wait(ctx, &c.writes, nil)
	}
	r.member.Drain() // a completion may be lying in the queue
	if r.link.Retired() == before && c.stream.AwaitDevice(0) {
		r.abort(errRegionStuck)
	}
}
