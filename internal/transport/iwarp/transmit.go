package iwarp

import (
	"cmp"
	"math"

	"github.com/rdmanet/rdmanet/internal/fifo"
	"github.com/rdmanet/rdmanet/internal/transport/fabric"
)

const (
	// writeBudget bounds the bytes written in one hold of the endpoint's lock.
	writeBudget = 1 << 20

	// spillSize is how much room for inline payloads is allocated at a time.
	spillSize = 8 * maxInline
)

// A transmitter is the sending half of an endpoint. It takes whole messages
// from the owner's work and the answers to the peer in turn, and never mixes
// the frames of two.
type transmitter struct {
	work        fifo.Queue[work]   // not yet wholly framed
	answers     fifo.Queue[answer] // likewise
	framed      fifo.Queue[ticket] // sends and writes whose last frame is in batch, or has yet to be transmitted
	outstanding int                // the owner's requests that have not been retired

	answering  bool // the turn is with answers
	offset     int  // how much of the current message has been framed
	msn        [queueCount]uint32
	maxPayload int

	batch    batch
	spill    []byte // holds the inline payloads that had to wait
	draining bool   // drain is running
	err      error  // of a write
}

// A work is a request of the send queue.
type work struct {
	fabric.Send
	region *region // behind Buf
	hidden bool
}

func (w *work) ticket() ticket { return ticket{id: w.ID, signaled: w.Signaled, hidden: w.hidden} }

// hasAnswer reports whether w is a read or an atomic.
func (w *work) hasAnswer() bool { return w.Op != fabric.OpSend && w.Op != fabric.OpWrite }

// An answer is owed for a read or an atomic of the peer's.
type answer struct {
	atomic bool
	tag    uint32  // the STag of the read's sink, or the atomic's identifier
	value  uint64  // the address of the read's sink, or the atomic's result
	data   []byte  // to be read
	region *region // behind data
}

// keepInline copies the inline payloads that are still the owner's memory.
func (t *transmitter) keepInline() {
	for i := range t.work.Len() {
		w := t.work.At(i)
		if !w.Inline {
			continue
		}
		if cap(t.spill)-len(t.spill) < len(w.Buf) {
			t.spill = make([]byte, 0, spillSize)
		}
		start := len(t.spill)
		t.spill = append(t.spill, w.Buf...)
		w.Buf, w.Inline = t.spill[start:], false
	}
	if t.work.Len() == 0 {
		t.spill = t.spill[:0]
	}
}

// transmit writes what it can, and leaves the rest to drain. e.mu is held.
func (e *endpoint) transmit() {
	if e.write() != wroteAll && !e.tx.draining {
		e.tx.draining = true
		go e.drain()
	}
}

// drain writes as the socket makes room, until nothing is left.
func (e *endpoint) drain() {
	finished := false
	step := func(uintptr) bool {
		e.mu.Lock()
		defer e.mu.Unlock()
		outcome := e.write()
		finished = outcome == wroteAll
		e.tx.draining = !finished
		return outcome != socketFull || e.readyDue()
	}
	for !finished {
		if e.sock.awaitWrite(step) != nil {
			return // the stream has ended
		}
		e.mu.Lock()
		e.unlockAndNotify()
	}
}

type writeOutcome uint8

const (
	wroteAll writeOutcome = iota // that may be written now
	socketFull
	budgetSpent
)

func (e *endpoint) write() writeOutcome {
	t := &e.tx
	// An acceptor is silent until the first frame (RFC 5044, section 7.1.2).
	if !e.flowing() || t.err != nil || e.request != nil && !e.rx.heard {
		return wroteAll
	}
	for budget := writeBudget; budget > 0; {
		if t.batch.empty() {
			if !e.retireSent() {
				return socketFull
			}
			e.guarded(func() {
				if f := e.fill(); f != nil {
					e.abort(f, nil)
				}
			})
			if t.batch.empty() || e.err != nil {
				return wroteAll
			}
		}
		n, err := e.guardedIO(func() (int, error) { return e.sock.write(t.batch.pieces, e.crc) })
		if err != nil {
			e.writeFailed(err)
			return wroteAll
		}
		if n == 0 {
			return socketFull
		}
		if !e.watch.started {
			e.watchHost()
		}
		budget -= n
		t.batch.advance(n)
	}
	return budgetSpent
}

// retireSent completes the requests of a batch that has been written, and reports whether it could.
// That the kernel has the bytes is not enough. If the process ends, the peer's next frame makes
// the kernel reset the connection and drop what it has yet to transmit.
func (e *endpoint) retireSent() bool {
	t := &e.tx
	if t.framed.Len() > 0 && !e.sock.allSent() {
		return false
	}
	for t.framed.Len() > 0 {
		e.retire(t.framed.Pop(), nil)
	}
	return true
}

// writeFailed ends the stream behind the messages that have already arrived.
func (e *endpoint) writeFailed(err error) {
	e.tx.err = err
	for more := true; more; {
		more = e.receive()
	}
	e.end(linkError(err))
}

// fill makes the next batch. It reports a fault only once the frames ahead of
// it have been written.
func (e *endpoint) fill() *fault {
	t := &e.tx
	var f *fault
	for more := true; more; {
		canWork := t.work.Len() > 0 && (!t.work.At(0).hasAnswer() || e.rx.awaited.Len() < e.info.ReadDepth)
		canAnswer := t.answers.Len() > 0
		if t.offset == 0 {
			t.answering = canAnswer && (!canWork || !t.answering)
		}
		switch {
		case t.answering:
			more, f = e.frameAnswer()
		case canWork:
			more, f = e.frameWork()
		default:
			more = false
		}
	}
	if t.batch.seal(); !t.batch.empty() {
		return nil
	}
	return f
}

// next returns the payload of the next frame of message.
func (t *transmitter) next(message []byte) (payload []byte, last bool) {
	rest := message[t.offset:]
	return rest[:min(len(rest), t.maxPayload)], len(rest) <= t.maxPayload
}

// frameWork adds a frame of the oldest work to the batch, if it fits.
func (e *endpoint) frameWork() (fitted bool, _ *fault) {
	t, b := &e.tx, &e.tx.batch
	w := t.work.At(0)
	if w.region.gone() {
		return false, errDeregistered
	}
	if w.hasAnswer() {
		return e.frameRequest(), nil
	}
	payload, last := t.next(w.Buf)
	if !b.reserve(len(payload), e.crc) {
		return false, nil
	}
	if w.Op == fabric.OpWrite {
		stag := cmp.Or(w.RemoteKey, plainTag)
		b.add(appendTagged(b.bytes, opWrite, last, stag, w.Addr+uint64(t.offset), len(payload)), payload, e.crc)
	} else {
		if t.offset == 0 {
			t.msn[queueSend]++
		}
		b.add(appendUntagged(b.bytes, opSend, last, t.msn[queueSend], t.offset, len(payload)), payload, e.crc)
	}
	if t.offset += len(payload); last {
		t.offset = 0
		t.framed.Push(w.ticket())
		t.work.Pop()
	}
	return true, nil
}

// frameRequest is frameWork for a read or an atomic.
func (e *endpoint) frameRequest() (fitted bool) {
	t, b := &e.tx, &e.tx.batch
	if !b.reserve(0, e.crc) {
		return false
	}
	w := t.work.Pop()
	t.msn[queueRequest]++
	msn, stag := t.msn[queueRequest], cmp.Or(w.RemoteKey, plainTag)
	if w.Op == fabric.OpRead {
		r := readRequest{sinkTag: plainTag, size: uint32(len(w.Buf)), sourceTag: stag, source: w.Addr}
		b.add(r.append(b.bytes, msn), nil, e.crc)
	} else {
		r := atomicRequest{op: atomicFetchAdd, id: msn, stag: stag, target: w.Addr, data: w.Operand, compareMask: math.MaxUint64}
		if w.Op == fabric.OpCompareSwap {
			r.op, r.data, r.mask, r.compare = atomicCompareSwap, w.Swap, math.MaxUint64, w.Operand
		}
		b.add(r.append(b.bytes, msn), nil, e.crc)
	}
	e.rx.awaited.Push(question{
		sink:   sink{id: w.ID, buf: w.Buf, region: w.region},
		msn:    msn,
		atomic: w.Op != fabric.OpRead,
		hidden: w.hidden,
	})
	return true
}

// frameAnswer adds a frame of the oldest answer to the batch, if it fits.
func (e *endpoint) frameAnswer() (fitted bool, _ *fault) {
	t, b := &e.tx, &e.tx.batch
	a := t.answers.At(0)
	if a.region.gone() {
		return false, violation(causeSTag, "memory was revoked while the peer read it")
	}
	payload, last := t.next(a.data)
	if !b.reserve(len(payload), e.crc) {
		return false, nil
	}
	if a.atomic {
		t.msn[queueAtomicResponse]++
		h := appendUntagged(b.bytes, opAtomicResponse, true, t.msn[queueAtomicResponse], 0, atomicResponseSize-untaggedSize)
		b.add(be.AppendUint64(be.AppendUint32(h, a.tag), a.value), nil, e.crc)
	} else {
		b.add(appendTagged(b.bytes, opReadResponse, last, a.tag, a.value+uint64(t.offset), len(payload)), payload, e.crc)
	}
	if t.offset += len(payload); last {
		t.offset = 0
		t.answers.Pop()
	}
	return true, nil
}
