package link

import (
	"github.com/rdmanet/rdmanet/internal/engine/wire"
	"github.com/rdmanet/rdmanet/internal/transport/fabric"
)

// A message is short or bulk. A short one is filled with frames and sent in one step. A
// bulk one has a single Data frame, whose long copy the owner can make without its lock.

const (
	// maxBulk is how many bulk messages may be in the send queue. Their 1 MiB fills a fast
	// link, and a short message waits behind no more than that.
	maxBulk = 16

	// Only a polled completion frees places in the send queue and the slots of the
	// messages before it, so messages are signalled before either runs out.
	signalEvery = sendDepth / 2
	signalSlots = ownSendSlots - 1
	signalBytes = 4 << 10 // less than any device's SentAtExit, which a write may wait for

	// growAfterShortages is how often in a period a link finds no send slot before it borrows more.
	growAfterShortages = 8

	headersSize = wire.HeaderSize + wire.FrameHeaderSize
)

// A sendQueue is what the link knows of the messages that the device has.
type sendQueue struct {
	sent, retired           uint64 // messages; the difference is in the device's queue
	sentBytes, retiredBytes uint64
	inFlight                [fabric.SendDepth]sentMessage
	bulk                    int // of those and of the reserved ones

	small     smallSlots
	inlined   slotStack // of messages in the batch that the device will copy
	headers   Slot      // of messages in place, each at the position of its number
	scratch   Slot      // for a message that is posted inline at once
	shortages int       // in this period

	unsignalled, unsignalledSlots int    // since the last signalled message
	signalledBytes                uint64 // sentBytes as of that message

	// Messages up to flushed have failed, so the device is done with them too.
	flushed uint64
}

type sentMessage struct {
	slot *Slot  // that the device may still read, or nil
	end  uint64 // the total of bytes up to its end
	bulk bool
}

// Why a message is sent as it is.
type sendFlags uint8

const (
	signalled sendFlags = 1 << iota
	bulk
	asking // for an acknowledgement
	kept   // by the caller, in the history
)

// A Tail is registered memory of the application's that is the body of a message's frame.
type Tail struct {
	Bytes  []byte
	Key    uint32
	Stream uint32

	DeviceOnly bool // the CPU cannot read it, so it cannot be sent again
	Last       bool // of a write, whose caller waits until the link is done with it
}

func (l *Link) queueHasPlace() bool {
	return int(l.queue.sent-l.queue.retired)+l.credit.reserved < sendDepth
}

func (l *Link) hasSendSlot() bool { return l.queueHasPlace() && l.queue.small.free() > 0 }

// CanSend reports whether Begin may be called.
func (l *Link) CanSend() bool { return l.up && l.credit.hasSpare() && l.hasSendSlot() }

// HasCredit reports whether the peer has granted a slot for the next short or bulk message.
func (l *Link) HasCredit(forBulk bool) bool {
	return l.credit.hasSpareForBulk() || !forBulk && l.credit.hasSpare()
}

// NoteWait is called when a short or bulk message cannot be sent. The link then asks for,
// or borrows, the slots that it lacks.
func (l *Link) NoteWait(forBulk bool) {
	q := &l.queue
	if !l.HasCredit(forBulk) {
		l.credit.starved = true
		return
	}
	if forBulk || !l.up || l.HasBatch() || q.small.free() > 0 || len(q.small.blocks) > 0 {
		return
	}
	if q.shortages++; q.shortages >= growAfterShortages {
		q.small.grow(l.large.pool)
		l.hasBorrowed = true
	}
}

// PeerIsLarge reports whether the peer's next slot is worth a bulk message.
func (l *Link) PeerIsLarge() bool { return l.credit.nextSize > SmallSlot }

// MaxShortBody is the longest body that a frame alone in the next short message can have.
func (l *Link) MaxShortBody() int { return min(l.credit.nextSize, SmallSlot) - headersSize }

// MaxBulkBody is the same for a bulk message.
func (l *Link) MaxBulkBody() int { return min(l.credit.nextSize, LargeSlot) - headersSize }

// Begin starts a short message for about size bytes of frames. The caller appends frames
// to the result, within its capacity, and then calls Send at once.
func (l *Link) Begin(size int) (slot *Slot, message []byte) {
	if size > SmallSlot && l.PeerIsLarge() && l.history.long.Len() < maxKeptLong {
		slot = l.large.take()
	}
	if slot == nil {
		slot = l.queue.small.take()
	}
	return slot, slot.buf[:wire.HeaderSize:min(len(slot.buf), l.credit.nextSize)]
}

// Send adds a message from Begin to the batch, unless it has no frames. With confirm,
// Confirmed will come to include it without any help from the peer's process.
func (l *Link) Send(slot *Slot, message []byte, confirm bool) {
	switch {
	case len(message) == wire.HeaderSize:
		l.free(slot, &l.queue.small)
	case confirm && l.SendsProveArrival():
		l.send(slot, message, nil, signalled)
	default:
		l.send(slot, message, nil, 0)
		l.prober.wanted = l.prober.wanted || confirm
	}
}

// PostData posts a short message with one Data frame, and returns as Post does.
func (l *Link) PostData(stream uint32, p []byte) (done []fabric.Completion, err error) {
	slot := &l.queue.scratch
	if headersSize+len(p) > min(l.info.MaxInline, len(slot.buf)) {
		slot = l.queue.small.take()
	}
	l.send(slot, append(wire.AppendFrameHeader(slot.buf[:wire.HeaderSize], wire.Data, stream, len(p)), p...), nil, kept)
	done, err = l.Post()
	if l.history.on { // only now, so that the peer does not wait for the copy
		l.keepData(stream, p)
	}
	return done, err
}

// SendsProveArrival reports whether the completion of a send confirms it. Where it does
// not, only a probe does.
func (l *Link) SendsProveArrival() bool { return l.info.SendsProveArrival() }

// CanSendBulk reports whether Reserve or SendInPlace may be called.
func (l *Link) CanSendBulk() bool {
	return l.up && l.HasCredit(true) && l.queueHasPlace() && l.queue.bulk < maxBulk && l.history.long.Len() < maxKeptLong
}

// HasBulkInFlight reports whether a bulk message is reserved or has yet to complete.
func (l *Link) HasBulkInFlight() bool { return l.queue.bulk > 0 }

// Reserve keeps one of the peer's slots and a place in the send queue, until Unreserve.
func (l *Link) Reserve() {
	l.credit.reserved++
	l.queue.bulk++
}

// Unreserve ends a reservation. It reports whether the caller may use it now, for a call
// of SendBulk with a body of n bytes. It may not if the peer's slots have become smaller.
func (l *Link) Unreserve(n int) (usable bool) {
	l.credit.reserved--
	l.queue.bulk--
	return l.up && n <= l.MaxBulkBody()
}

// SendBulk adds to the batch the first n bytes of a lent slot's Body, and ends the loan.
func (l *Link) SendBulk(slot *Slot, stream uint32, n int) {
	wire.AppendFrameHeader(slot.buf[:wire.HeaderSize], wire.Data, stream, n)
	l.send(slot, slot.buf[:headersSize+n], nil, bulk)
}

// SendInPlace adds to the batch a message whose body the device reads from tail.
//
// It is signalled. That shows progress, and siw would lend the pages of an unsignalled
// one to TCP, which may read them after a later send has completed.
func (l *Link) SendInPlace(tail Tail) {
	q, flags := &l.queue, bulk|signalled
	if tail.Last && l.history.on && !tail.DeviceOnly {
		flags |= asking
	}
	headers := q.headers.buf[(q.sent+1)%fabric.SendDepth*headersSize:][:wire.HeaderSize]
	l.send(nil, wire.AppendFrameHeader(headers, wire.Data, tail.Stream, len(tail.Bytes)), &tail, flags)
}

// send fills in the header of message, which lies in slot or among the headers, and adds
// it to the batch.
func (l *Link) send(slot *Slot, message []byte, tail *Tail, flags sendFlags) {
	q := &l.queue
	l.credit.use()
	l.putHeader(message, flags&asking != 0 || l.history.long.Len() >= askAfterLong)
	q.sent++
	if l.history.on && flags&kept == 0 {
		l.keep(slot, message, tail)
	}
	l.batch.Sends = append(l.batch.Sends, fabric.Send{})
	s := &l.batch.Sends[len(l.batch.Sends)-1] // filled in place, which is twice as fast
	s.ID, s.Buf = l.tag|uint64(KindMessage)|q.sent&numberMask, message

	record := sentMessage{bulk: flags&bulk != 0}
	switch {
	case tail != nil:
		s.Key, s.Tail, s.TailKey = q.headers.key, tail.Bytes, tail.Key
	case len(message) <= l.info.MaxInline:
		s.Key, s.Inline = slot.key, true
		if slot.origin != scratch {
			q.inlined = append(q.inlined, slot)
		}
	default:
		s.Key, record.slot = slot.key, slot
		q.unsignalledSlots++
	}
	q.sentBytes += uint64(len(message) + len(s.Tail))
	record.end = q.sentBytes
	q.inFlight[q.sent%fabric.SendDepth] = record
	if record.bulk {
		q.bulk++
	}

	// Borrowed memory must come back even if no message follows. On soft, the completion
	// says that the kernel has the message.
	q.unsignalled++
	borrowed := record.slot != nil && slot.origin != ownBlock
	s.Signaled = flags&(signalled|bulk) != 0 || borrowed || l.info.Soft || q.unsignalled == signalEvery || q.unsignalledSlots == signalSlots || q.sentBytes-q.signalledBytes >= signalBytes
	if s.Signaled {
		q.unsignalled, q.unsignalledSlots, q.signalledBytes = 0, 0, q.sentBytes
	}
}

// putHeader tells the peer all that the link has to say.
func (l *Link) putHeader(message []byte, ask bool) {
	h := wire.Header{Received: uint32(l.received)}
	l.ackOwed = false
	if len(message) > wire.HeaderSize {
		l.credit.recallsAllowed++
		if l.credit.starved {
			h.Flags, l.credit.starved = wire.Starved, false
		}
		if ask {
			h.Flags |= wire.Ask
		}
	}
	r := &l.ring
	if r.worthGranting() {
		l.refill()
	}
	if r.recallOwed {
		h.Flags |= wire.Recall
		r.recallOwed, r.recalled = false, r.posted.Len()-r.ungranted
	}
	h.Slots, h.SlotSize = r.takeGrant()
	h.Put(message)
}

func (l *Link) freeInlined() {
	for _, s := range l.queue.inlined {
		l.free(s, &l.queue.small)
	}
	l.queue.inlined = l.queue.inlined[:0]
}

// numberOf returns the number of the message with that ID, or zero if it has been retired.
func (q *sendQueue) numberOf(id uint64) uint64 {
	if n := q.retired + (id-q.retired)&numberMask; n <= q.sent {
		return n
	}
	return 0
}

// MessageSent handles the completion of a message, which stands for all before it too.
func (l *Link) MessageSent(id uint64) {
	l.retire(l.queue.numberOf(id))
	if l.SendsProveArrival() {
		l.confirm(l.queue.retired)
	}
}

// MessageFailed handles the failure of a message.
func (l *Link) MessageFailed(id uint64) { l.queue.flushed = max(l.queue.flushed, l.queue.numberOf(id)) }

func (l *Link) retire(upTo uint64) {
	q := &l.queue
	for q.retired < upTo {
		q.retired++
		m := &q.inFlight[q.retired%fabric.SendDepth]
		if m.slot != nil {
			l.free(m.slot, &q.small)
		}
		if m.bulk {
			q.bulk--
		}
		q.retiredBytes, *m = m.end, sentMessage{}
	}
}

// Retired returns the number of the last message that the device has finished sending.
func (l *Link) Retired() uint64 { return l.queue.retired }

// AllQueued returns how many bytes the device has yet to send in all.
func (l *Link) AllQueued() int { return int(l.queue.sentBytes - l.queue.retiredBytes) }

// Queued returns how many bytes the device has yet to send, up to the end of the message
// with that number. At zero it no longer reads that message.
func (l *Link) Queued(message uint64) int {
	q := &l.queue
	if message <= max(q.retired, q.flushed) || message > q.sent || l.Released() {
		return 0
	}
	return int(q.inFlight[message%fabric.SendDepth].end - q.retiredBytes)
}

func (l *Link) releaseQueue() {
	retired := l.queue.retired
	l.freeInlined()
	l.retire(l.queue.sent)
	l.queue.retired = retired // those that were left have not been sent
	l.queue.small.shrink(l.large.pool)
}
