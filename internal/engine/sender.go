package engine

import (
	"errors"

	"github.com/rdmanet/rdmanet/internal/engine/wire"
	"github.com/rdmanet/rdmanet/internal/fifo"
	"github.com/rdmanet/rdmanet/internal/transport/fabric"
)

const (
	// askAfter is how many small writes in a row go out one by one. Then the
	// peer is asked for an answer, and later ones share a frame until it comes.
	askAfter = 8

	// Only a polled completion frees room in the send queue and the buffers of
	// the frames before it, so frames are signalled before either runs out.
	signalEvery   = sendDepth / 2
	signalBuffers = sendSlots / 2
)

// A sender cuts the outgoing stream into frames that the peer has room for, and
// adds them to a batch. It neither locks nor waits.
type sender struct {
	batch     *fabric.Batch
	lender    *lender
	tag       uint64 // of the connection, for the IDs of its frames
	maxInline int

	credit  credit
	written uint64 // stream bytes taken from the application
	starved bool   // a write has waited for a slot since the last frame of bytes

	// The open frame is the one being filled. It has a claim on the peer's next
	// slot and on room in the send queue, so no other frame may pass it.
	open frame

	region    regionFrames
	linkWaits int // see ringTooShort

	// Small writes share a frame while the peer is behind.
	smallWrites int  // since the peer last sent bytes, or was asked
	asked       bool // an Ask is unanswered
	holding     bool // the open frame waits for more bytes, until the answer comes

	// Every small send slot is in exactly one of free, open, region, inlined and inFlight.
	free     slotStack
	inlined  slotStack         // of frames in the batch that the device will copy
	inFlight fifo.Queue[*slot] // that the device may still read

	sealed, retired uint64 // frames; the difference is in the send queue

	unsignalled, unsignalledBuffers int // frames since the last signalled one
}

// A frame is a slot that holds room for a header, and the body so far.
type frame struct {
	*slot
	len  int // zero if there is no frame
	room int // the smaller of the two ends' slots
}

// takeCredit applies a header from the peer, as credit.update does.
func (tx *sender) takeCredit(h *wire.Header) (useful bool, err error) {
	answer := h.Flags&wire.Answer != 0
	if answer && !tx.asked {
		return false, errors.New("answer without a question")
	}
	useful, err = tx.credit.update(h, tx.written)
	if answer {
		tx.asked, tx.holding = false, false
	}
	return useful || answer, err
}

// peerSentBytes notes that this is a dialogue, whose writes must not be held.
func (tx *sender) peerSentBytes() { tx.smallWrites = 0 }

func (tx *sender) isOpen() bool { return tx.open.len > 0 }
func (tx *sender) isFull() bool { return tx.open.len == tx.open.room }

func (tx *sender) queueHasRoom() bool { return tx.sealed-tx.retired < sendDepth }

// canOpen reports whether a small frame could be opened now.
func (tx *sender) canOpen() bool {
	return tx.credit.slots > 0 && tx.queueHasRoom() && len(tx.free) > 0
}

// openWholeFrame opens a frame with all of p in it, if p is a small write that need
// neither wait nor be held. It reports whether it has.
func (tx *sender) openWholeFrame(p []byte) bool {
	n := len(p)
	if n == 0 || wire.HeaderSize+n >= min(smallSlot, tx.credit.nextSize()) || uint64(n) > tx.credit.limit-tx.written ||
		tx.asked || tx.isOpen() || !tx.credit.hasSpareSlot() || !tx.canOpen() {
		return false
	}
	tx.openSmall(p)
	tx.written += uint64(n)
	tx.smallWrites++
	return true
}

// addToHeldFrame appends p to a frame that is being held, if p is short and leaves
// room for more. It reports whether it has.
func (tx *sender) addToHeldFrame(p []byte) bool {
	f, n := &tx.open, len(p)
	if !tx.holding || n >= min(f.room-f.len, smallSlot-wire.HeaderSize) || uint64(n) > tx.credit.limit-tx.written {
		return false
	}
	tx.commit(copy(f.buf[f.len:], p))
	tx.smallWrites++
	return true
}

// startWrite begins a write of n bytes, and reports whether it is small: whether
// it would not fill a small slot, or half of a large one.
func (tx *sender) startWrite(n int) (small bool) {
	tx.holding = false
	return n < max(tx.credit.nextSize()/2, smallSlot-wire.HeaderSize)
}

// endSmallWrite holds the open frame back if the peer has yet to answer.
func (tx *sender) endSmallWrite() {
	tx.smallWrites++
	tx.holding = tx.asked && tx.isOpen()
}

// reserve returns room in the open frame for the start of a write that has n bytes
// to go. It is empty if credit or buffers are lacking. The caller copies bytes
// there and calls commit.
func (tx *sender) reserve(n int, small bool) []byte {
	allowed := tx.credit.limit - tx.written
	if allowed == 0 {
		return nil
	}
	if !tx.isOpen() {
		if small && tx.asked {
			n = largeSlot // more writes will join this one
		}
		if !tx.credit.hasSpareSlot() || !tx.openFrame(wire.HeaderSize+min(n, largeSlot)) {
			return nil
		}
	}
	room := tx.open.buf[tx.open.len:tx.open.room]
	return room[:min(uint64(len(room)), allowed)]
}

// commit adds to the open frame the n bytes that were copied behind its end.
func (tx *sender) commit(n int) {
	tx.open.len += n
	tx.written += uint64(n)
}

// adopt makes s the open frame, if the peer has room for the n bytes that lie
// behind its header's place. It reports whether it has, and then owns s.
func (tx *sender) adopt(s *slot, n int) bool {
	if tx.isOpen() || !tx.credit.hasSpareSlot() || !tx.queueHasRoom() ||
		wire.HeaderSize+n > tx.credit.nextSize() || uint64(n) > tx.credit.limit-tx.written {
		return false
	}
	tx.open = frame{s, wire.HeaderSize, wire.HeaderSize + n}
	tx.commit(n)
	return true
}

// noteStall is called before a write waits. It reports whether the peer's credit
// is what the write lacks.
func (tx *sender) noteStall() bool {
	tx.starved = tx.starved || !tx.credit.hasSpareSlot()
	return !tx.credit.hasSpareSlot() || tx.written == tx.credit.limit
}

// openFrame starts a frame of up to size bytes, if there is a buffer and room
// in the send queue. The caller has checked that the peer has a slot for it.
func (tx *sender) openFrame(size int) bool {
	if !tx.queueHasRoom() {
		return false
	}
	room := tx.credit.nextSize()
	var s *slot
	if min(size, room) > smallSlot {
		s = tx.lender.borrow()
	}
	if s == nil {
		if len(tx.free) == 0 {
			return false
		}
		s = tx.free.pop()
	}
	tx.open.slot, tx.open.len, tx.open.room = s, wire.HeaderSize, min(room, len(s.buf))
	return true
}

// openSmall opens a frame in a small slot, with the given body. The caller has
// checked canOpen, and seals the frame at once.
func (tx *sender) openSmall(body []byte) {
	s := tx.free.pop()
	tx.open.slot, tx.open.len = s, wire.HeaderSize+copy(s.buf[wire.HeaderSize:], body)
}

// seal puts h on the open frame, with the sender's own flags, and adds the frame
// to the batch.
func (tx *sender) seal(h *wire.Header) {
	f := &tx.open
	tx.credit.useSlot()
	if h.Type == wire.Data && f.len > wire.HeaderSize {
		tx.credit.recallsAllowed++
		h.Flags |= tx.flagsForBytes()
	}
	h.Put(f.buf)

	tx.sealed++
	inline := f.len <= tx.maxInline
	if inline {
		tx.inlined = append(tx.inlined, f.slot)
	} else {
		f.serial = tx.sealed
		tx.inFlight.Push(f.slot)
		tx.unsignalledBuffers++
	}
	tx.unsignalled++
	// A large slot must come back even if no frame follows, and the completion of
	// Close may be the only proof of it.
	signal := f.isLarge() && !inline || h.Type == wire.Close ||
		tx.unsignalled == signalEvery || tx.unsignalledBuffers == signalBuffers
	if signal {
		tx.unsignalled, tx.unsignalledBuffers = 0, 0
	}
	tx.batch.Sends = append(tx.batch.Sends, fabric.Send{})
	s := &tx.batch.Sends[len(tx.batch.Sends)-1] // filled in place, which is twice as fast
	s.ID, s.Buf, s.Key = tx.tag|idFrame|tx.sealed&serialMask, f.buf[:f.len], f.key
	s.Signaled, s.Inline = signal, inline
	f.len, tx.holding = 0, false
}

func (tx *sender) flagsForBytes() (flags wire.Flags) {
	if tx.starved {
		flags, tx.starved = wire.Starved, false
	}
	if !tx.asked && (tx.smallWrites >= askAfter || tx.smallWrites > 0 && tx.credit.slots <= 2) {
		flags |= wire.Ask
		tx.asked, tx.smallWrites = true, 0
	}
	return flags
}

// posted frees the slots of the frames that the device has copied. It reports
// whether there had been no free slot before.
func (tx *sender) posted() (relieved bool) {
	relieved = len(tx.free) == 0 && len(tx.inlined) > 0
	for _, s := range tx.inlined {
		tx.lender.free(s, &tx.free)
	}
	tx.inlined = tx.inlined[:0]
	return relieved
}

// retire frees what the frames up to the one with the given ID held.
func (tx *sender) retire(id uint64) {
	n := (id - tx.retired) & serialMask
	if n > tx.sealed-tx.retired {
		return // the completion of a later frame has overtaken this one
	}
	tx.retired += n
	for tx.inFlight.Len() > 0 && (*tx.inFlight.At(0)).serial <= tx.retired {
		tx.lender.free(tx.inFlight.Pop(), &tx.free)
	}
}

// release gives up every slot, once the device has stopped.
func (tx *sender) release() {
	tx.posted()
	for tx.inFlight.Len() > 0 {
		tx.lender.free(tx.inFlight.Pop(), &tx.free)
	}
	if tx.isOpen() {
		tx.lender.free(tx.open.slot, &tx.free)
	}
	tx.open, tx.free = frame{}, nil
}
