package iwarp

import (
	"encoding/binary"

	"github.com/rdmanet/rdmanet/internal/transport/fabric"
)

// This file gives each incoming frame its meaning. e.mu is held throughout.

// begin checks a frame's header against the state of the stream, and says in
// e.rx where its payload goes.
func (e *endpoint) begin(h header) *fault {
	r, op := &e.rx, h.opcode()
	l := layouts[op]
	n := h.end() - l.header
	if n > 0 {
		r.empties.notePayload()
	} else if op == opWrite || !h.last() {
		r.empties.noteEmpty()
	}
	switch {
	case op == opTerminate: // the end, however it is numbered
		e.end(terminated(cause(be.Uint16(h.body()))))
		return nil
	case op == opWrite && n == 0: // names no memory
		return nil
	case op == opWrite:
		var f *fault
		r.dst, r.region, f = e.reach(h.stag(), h.target(), uint64(n), fabric.RemoteWrite)
		return f
	case op == opReadResponse:
		return r.beginReadResponse(h, n)
	case h.queue() != l.queue:
		return violation(causeQueue, "opcode %d on queue %d", op, h.queue())
	case h.msn() != r.msn[l.queue]+1:
		return violation(causeMSN, "message %d where %d was due", h.msn(), r.msn[l.queue]+1)
	case l.queue == queueSend:
		return r.beginSend(h, n)
	case h.offset() != 0:
		return violation(causeOffset, "a message that starts at offset %d", h.offset())
	}
	return nil
}

func (r *receiver) beginSend(h header, n int) *fault {
	if r.posted.Len() == 0 {
		return violation(causeNoBuffer, "a message for which no receive is posted")
	}
	s := r.posted.At(0)
	if uint64(h.offset()) != uint64(s.filled) {
		return violation(causeOffset, "a segment at offset %d where %d was due", h.offset(), s.filled)
	}
	if n > len(s.buf)-s.filled {
		return violation(causeTooLong, "a message too long for its receive of %d bytes", len(s.buf))
	}
	return r.placeIn(s, n)
}

func (r *receiver) beginReadResponse(h header, n int) *fault {
	if r.awaited.Len() == 0 || r.awaited.At(0).atomic {
		return violation(causeOpcode, "an answer to no read")
	}
	s := &r.awaited.At(0).sink
	switch room := len(s.buf) - s.filled; {
	case n > 0 && h.stag() != plainTag:
		return violation(causeTaggedSTag, "a read answered with the wrong memory key")
	case n > 0 && h.target() != uint64(s.filled), n > room, h.last() && n < room:
		return violation(causeTaggedBounds, "a read answered with the wrong range")
	}
	return r.placeIn(s, n)
}

// placeIn sends the frame's payload to the next n bytes of s.
func (r *receiver) placeIn(s *sink, n int) *fault {
	if s.region.gone() {
		return errDeregistered
	}
	r.dst, r.region = s.buf[s.filled:s.filled+n], s.region
	s.filled += n
	return nil
}

// finish acts on a frame that begin has passed and that has wholly arrived.
func (e *endpoint) finish(h header) *fault {
	if !h.last() {
		return nil
	}
	r := &e.rx
	if !h.tagged() {
		r.msn[layouts[h.opcode()].queue]++
	}
	switch h.opcode() {
	case opSend, opSendSolicited:
		s := r.posted.Pop()
		e.done.Push(fabric.Completion{ID: s.id, Len: s.filled})
	case opReadResponse:
		e.retire(r.awaited.Pop().ticket(), nil)
	case opAtomicResponse:
		return e.finishAtomic(be.Uint32(h.body()), be.Uint64(h.body()[4:]))
	case opReadRequest, opAtomicRequest:
		if e.tx.answers.Len() == maxServed {
			return violation(causeNoBuffer, "more than %d reads and atomics at once", maxServed)
		}
		if h.opcode() == opReadRequest {
			return e.serveRead(parseReadRequest(h.body()))
		}
		return e.serveAtomic(parseAtomicRequest(h.body()))
	}
	return nil
}

func (e *endpoint) finishAtomic(id uint32, old uint64) *fault {
	awaited := &e.rx.awaited
	if awaited.Len() == 0 || !awaited.At(0).atomic || awaited.At(0).msn != id {
		return violation(causeOpcode, "an answer to no atomic")
	}
	if awaited.At(0).region.gone() {
		return errDeregistered
	}
	q := awaited.Pop()
	binary.NativeEndian.PutUint64(q.buf, old)
	e.retire(q.ticket(), nil)
	return nil
}

func (e *endpoint) serveRead(r readRequest) *fault {
	a := answer{tag: r.sinkTag, value: r.sink}
	if r.size == 0 { // it names no memory
		e.rx.empties.noteEmpty()
	} else {
		var f *fault
		if a.data, a.region, f = e.reach(r.sourceTag, r.source, uint64(r.size), fabric.RemoteRead); f != nil {
			return f
		}
	}
	e.tx.answers.Push(a)
	return nil
}

func (e *endpoint) serveAtomic(r atomicRequest) *fault {
	if r.op != atomicFetchAdd && r.op != atomicCompareSwap {
		return violation(causeOpcode, "an unknown atomic operation %d", r.op)
	}
	mem, _, f := e.reach(r.stag, r.target, 8, fabric.RemoteAtomic)
	if f != nil {
		return f
	}
	if r.target%8 != 0 {
		return violation(causeStream, "an atomic on a misaligned word")
	}
	e.tx.answers.Push(answer{atomic: true, tag: r.id, value: r.execute(mem)})
	return nil
}
