package engine

import (
	"github.com/rdmanet/rdmanet/internal/engine/wire"
	"github.com/rdmanet/rdmanet/internal/transport/fabric"
)

// regionFrames is what a sender knows of the frames of one WriteRegion, whose bodies
// the device reads from the application's memory.
type regionFrames struct {
	headers *slot  // a small slot that holds the headers of all of them, or nil
	last    uint64 // the serial number of the newest, or zero
	judged  uint64 // last, as ringTooShort has seen it
	flushed bool   // the device has failed that one, and so is done with all
}

// regionRoom returns how many bytes of a region the next frame can carry. It is zero
// if credit or buffers are lacking.
func (tx *sender) regionRoom() int {
	if tx.isOpen() || !tx.credit.hasSpareSlot() || !tx.queueHasRoom() || tx.region.headers == nil && len(tx.free) == 0 {
		return 0
	}
	return int(min(uint64(min(tx.credit.nextSize(), largeSlot)-wire.HeaderSize), tx.credit.limit-tx.written))
}

// sealRegion adds to the batch a frame of h and body, which regionRoom has room for.
//
// Each such frame is signalled. That shows progress, and siw would lend the pages of an
// unsignalled one to TCP, which may read them after a later send has completed.
func (tx *sender) sealRegion(h *wire.Header, body []byte, key uint32) {
	if tx.region.headers == nil {
		tx.region.headers = tx.free.pop()
	}
	tx.credit.useSlot()
	tx.credit.recallsAllowed++
	tx.written += uint64(len(body))
	tx.sealed++
	tx.region.last = tx.sealed
	tx.unsignalled, tx.unsignalledBuffers = 0, 0

	s := tx.region.headers
	header := s.buf[tx.sealed%sendDepth*wire.HeaderSize:][:wire.HeaderSize]
	h.Flags |= tx.flagsForBytes()
	h.Put(header)
	tx.batch.Sends = append(tx.batch.Sends, fabric.Send{
		ID: tx.tag | idFrame | tx.sealed&serialMask, Buf: header, Key: s.key, Tail: body, TailKey: key, Signaled: true,
	})
}

// regionSent reports whether every frame from the region has succeeded.
func (tx *sender) regionSent() bool { return tx.retired >= tx.region.last }

// regionOutstanding reports whether a frame from the region has yet to succeed or fail.
func (tx *sender) regionOutstanding() bool { return !tx.regionSent() && !tx.region.flushed }

// ringTooShort is called when a write from a region must wait. It reports whether that
// keeps happening with large frames on their way. If they have all arrived by then, the
// reader is what holds the stream back, and more slots would only fall out of its cache.
func (tx *sender) ringTooShort() bool {
	const inARow = 8 // so that a poll which was late does not count
	if r := &tx.region; r.judged != r.last {
		r.judged = r.last
		if tx.linkWaits++; tx.regionSent() || tx.credit.nextSize() <= smallSlot {
			tx.linkWaits = 0
		}
	}
	return tx.linkWaits >= inARow
}

// noteFailure takes the ID of a frame that the device has failed.
func (tx *sender) noteFailure(id uint64) {
	if !tx.regionSent() && id&serialMask == tx.region.last&serialMask {
		tx.region.flushed = true
	}
}

// endRegion is called once the device is done with the frames from the region.
func (tx *sender) endRegion() {
	if s := tx.region.headers; s != nil {
		tx.lender.free(s, &tx.free)
	}
	tx.region = regionFrames{}
}

// dropEmptyFrame undoes a reserve after which nothing could be committed.
func (tx *sender) dropEmptyFrame() {
	if tx.open.len == wire.HeaderSize {
		tx.lender.free(tx.open.slot, &tx.free)
		tx.open = frame{}
	}
}
