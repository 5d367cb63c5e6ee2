package engine

import (
	"errors"
	"fmt"
	"time"

	"github.com/rdmanet/rdmanet/internal/engine/wire"
	"github.com/rdmanet/rdmanet/internal/fifo"
	"github.com/rdmanet/rdmanet/internal/transport/fabric"
)

// spillAfter is how many sweeps unread bytes may keep their slots from the peer.
const spillAfter = 2

// A receiver posts slots for the incoming stream, and decides how much credit the
// peer gets, and when. It neither locks nor waits.
type receiver struct {
	inbox
	size   ringSize
	batch  *fabric.Batch
	tag    uint64 // of the connection, for the IDs of its receives
	window uint64 // how far the peer may run ahead of the reader, on a small ring

	leastWindow uint64 // on any ring, as SetReadBuffer asks

	// Every small receive slot is in posted, or in the inbox's free or arrivals.
	posted    fifo.Queue[*slot] // the device's, in the order of use
	ungranted int               // of those, how many the next frame will grant
	limit     uint64            // on stream bytes, as the peer was last told

	answerOwed bool // the peer has sent Ask
	recallOwed bool // the next frame recalls the peer's slots
	recalled   int  // posted slots that have been recalled
	ended      bool // the stream is complete

	sweepsSinceRead int
	sweepsPeerShort int // that have found the peer short of slots, since the last grant
}

// nextFrame returns the n bytes that have arrived in the oldest posted slot, and
// whether that slot had been recalled. The caller then calls keepFrame or
// dropFrame, unless the frame ends the connection.
func (rx *receiver) nextFrame(n int) (frame []byte, recalled bool) {
	if recalled = rx.recalled > 0; recalled {
		rx.recalled--
	}
	return (*rx.posted.At(0)).buf[:n], recalled
}

// nextBuffer returns the slot that the next frame will arrive in, if one is posted.
func (rx *receiver) nextBuffer() []byte {
	if rx.posted.Len() == 0 {
		return nil
	}
	return (*rx.posted.At(0)).buf
}

// keepFrame adds the frame's body of n bytes to the stream. An error is the peer's
// fault.
func (rx *receiver) keepFrame(h *wire.Header, n int) error {
	if rx.ended {
		return errors.New("bytes after the end of the stream")
	}
	if uint64(n) > rx.limit-rx.received {
		return fmt.Errorf("bytes beyond the limit of %d", rx.limit)
	}
	s := rx.posted.Pop()
	s.from, s.to = wire.HeaderSize, wire.HeaderSize+n
	rx.add(s)
	rx.answerOwed = rx.answerOwed || h.Flags&wire.Ask != 0
	return nil
}

// dropFrame frees the slot of a frame that held no stream bytes.
func (rx *receiver) dropFrame() { rx.lender.free(rx.posted.Pop(), &rx.free) }

// takeFromFrame fills a short p from the middle of a frame, if that leaves nothing
// to tell the peer. It reports whether it has.
func (rx *receiver) takeFromFrame(p []byte) bool {
	n := len(p)
	if rx.arrivals.Len() == 0 || rx.spill.Len() > 0 || n > smallSlot {
		return false
	}
	s := *rx.arrivals.At(0)
	if n >= s.to-s.from || rx.limitRunsLow(rx.consumed+uint64(n)) {
		return false
	}
	s.from += copy(p, s.buf[s.from:])
	rx.countRead(n)
	rx.sweepsSinceRead = 0
	return true
}

// room is how many slots could be granted now.
func (rx *receiver) room() int { return rx.size.slots() - rx.posted.Len() - rx.arrivals.Len() }

// worthGranting reports whether there is room for a grant of a useful size. At
// two slots or more, frames of grants cannot keep each other going.
func (rx *receiver) worthGranting() bool { return rx.room() >= max(2, rx.size.slots()*3>>3) }

// peerShort reports whether the peer has used half of its slots.
func (rx *receiver) peerShort() bool { return rx.posted.Len() <= rx.size.slots()>>1 }

// grantDue reports whether slots should be granted even without a frame to ride on.
func (rx *receiver) grantDue() bool { return rx.peerShort() && rx.worthGranting() }

// newsDue reports whether an empty frame is called for, even without a grant.
func (rx *receiver) newsDue() bool {
	return rx.limitRunsLow(rx.consumed) && !rx.ended || rx.answerOwed && rx.arrivals.Len() == 0 || rx.recallOwed
}

// limitRunsLow reports whether less than half of the window is left, once that many
// bytes have been consumed.
func (rx *receiver) limitRunsLow(consumed uint64) bool {
	return rx.limit-consumed < rx.currentWindow()/2
}

func (rx *receiver) currentWindow() uint64 {
	if rx.size.grown {
		return max(rx.leastWindow, rx.window*uint64(rx.size.largeSlots)/(minLargeSlots/2))
	}
	return max(rx.leastWindow, rx.window)
}

// refill posts receives of one size for the next frame to grant, and reports
// whether it has any. It is called only when that frame follows at once.
func (rx *receiver) refill() bool {
	if rx.ungranted > 0 || !rx.worthGranting() {
		return rx.ungranted > 0
	}
	if rx.size.grown {
		rx.postLarge(min(rx.room(), rx.size.largeSlots))
		rx.size.poolEmpty = rx.ungranted == 0
	}
	if n := min(rx.room(), len(rx.free)); rx.ungranted == 0 && n >= 2 {
		for range n {
			rx.post(rx.free.pop())
		}
	}
	return rx.ungranted > 0
}

// postLarge posts up to n large slots, but never just one.
func (rx *receiver) postLarge(n int) {
	first := rx.lender.borrow()
	if first == nil {
		return
	}
	for range n - 1 {
		s := rx.lender.borrow()
		if s == nil {
			break
		}
		rx.post(s)
	}
	if rx.ungranted > 0 {
		rx.post(first)
	} else {
		rx.lender.giveBack(first)
	}
}

func (rx *receiver) post(s *slot) {
	rx.posted.Push(s)
	rx.ungranted++
	rx.batch.Recvs = append(rx.batch.Recvs, fabric.Recv{})
	r := &rx.batch.Recvs[len(rx.batch.Recvs)-1]
	r.ID, r.Buf, r.Key = rx.tag|idRecv, s.buf, s.key
}

// addCredit puts into h all that the receiver has to tell the peer.
func (rx *receiver) addCredit(h *wire.Header) {
	if rx.ungranted > 0 || rx.worthGranting() && rx.refill() {
		h.Slots, h.SlotSize = uint16(rx.ungranted), uint32(len((*rx.posted.At(rx.posted.Len() - 1)).buf))
		rx.sweepsPeerShort = 0
	}
	if rx.recallOwed {
		h.Flags |= wire.Recall
		rx.recallOwed, rx.recalled = false, rx.posted.Len()-rx.ungranted
	}
	if rx.answerOwed {
		h.Flags |= wire.Answer
		rx.answerOwed = false
	}
	rx.ungranted = 0
	rx.limit = max(rx.limit, rx.consumed+rx.currentWindow())
	h.Limit = rx.limit
}

// checkSize ends a period of a large ring. A posted receive cannot be withdrawn,
// so to shrink the ring the peer is asked to use them up.
func (rx *receiver) checkSize(now time.Duration) {
	if rx.size.endPeriod(now) {
		rx.recallOwed = true
	}
}

// readerAbsent reports whether the application has stopped reading for now.
func (rx *receiver) readerAbsent() bool { return rx.sweepsSinceRead >= spillAfter }

// sweep frees the slots of bytes that no Read is coming for, or that are read too
// slowly to keep the peer in credit. It moves no bytes while a Read is under way.
func (rx *receiver) sweep(reading bool) {
	rx.sweepsSinceRead = min(rx.sweepsSinceRead+1, spillAfter)
	if rx.readerAbsent() && rx.hasIdleSpill() {
		rx.freeSpill()
	}
	if reading || rx.arrivals.Len() == 0 {
		return
	}
	if rx.peerShort() {
		rx.sweepsPeerShort++
	}
	if rx.readerAbsent() || rx.sweepsPeerShort >= spillAfter {
		rx.spillAll()
		rx.sweepsPeerShort = 0
	}
}

// ringBytes is the size of the slots that are posted or hold unread bytes.
func (rx *receiver) ringBytes() (n int) {
	for _, q := range []*fifo.Queue[*slot]{&rx.posted, &rx.arrivals} {
		for i := range q.Len() {
			n += len((*q.At(i)).buf)
		}
	}
	return n
}

// release gives up every slot, once the device has stopped. Unread bytes stay.
func (rx *receiver) release() {
	rx.spillAll()
	for rx.posted.Len() > 0 {
		rx.dropFrame()
	}
	rx.free = nil
}
