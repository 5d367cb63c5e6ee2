package onesided

import (
	"encoding/binary"
	"slices"

	"github.com/rdmanet/rdmanet/internal/os/pages"
	"github.com/rdmanet/rdmanet/internal/transport/fabric"
)

// One-sided work goes to the device in chunks, from each job in turn, and only
// so much at once that frames and other jobs never wait long behind it.
const (
	Depth       = 32        // chunks in flight, each a work request
	workBytes   = 2 << 20   // bytes in flight
	directChunk = 512 << 10 // of a transfer in place

	// Bytes of ordinary memory pass through the scratch area: a small part for
	// each chunk, and a few large ones to share.
	smallScratch  = 1 << 10
	largeScratch  = 32 << 10
	scratchSize   = 256 << 10
	largeScratch0 = Depth * smallScratch
)

// A chunk is a work request in flight.
type chunk struct {
	job    *Job // nil if it has given up
	isRead bool // or an atomic
	grant  *imported
	pin    *pin
	buf    []byte  // the device's
	large  []byte  // the part of scratch that buf is in, if a shared one
	dst    []byte  // where buf goes on completion
	old    *uint64 // likewise

	isAtomic bool
	end      progress // of its job, behind it
}

// makeScratch registers the scratch area if need be. m.setup is held. Where
// the peer must have the right to write to it, that exposes nothing: all that
// passes through comes from that peer or goes to it.
func (m *Memory) makeScratch() error {
	if m.scratch != nil {
		return nil
	}
	var access fabric.Access
	if m.readsNeedWrite {
		access = fabric.RemoteWrite
	}
	mem, err := pages.Map(scratchSize)
	if err != nil {
		return err
	}
	if m.scratch, err = m.pin(nil, mem, access); err != nil {
		pages.Unmap(mem)
		return err
	}
	m.large = slices.Collect(slices.Chunk(mem[largeScratch0:], largeScratch))
	return nil
}

// Post adds chunks to the batch until no job can go on.
func (m *Memory) Post() {
	if m.link != linked || m.peerLink != m.conn.Number {
		return
	}
	for blocked := 0; blocked < m.jobs.Len() && len(m.free) > 0; {
		j := m.jobs.Pop()
		j.queued = false
		if m.step(j) {
			blocked = 0
		} else {
			blocked++
		}
		if !j.done && (j.next < len(j.ops) || j.unconfirmed) {
			m.enqueue(j)
		}
	}
}

// step posts the next chunk of j, or ends it, and reports whether it could.
func (m *Memory) step(j *Job) bool {
	if j.next == len(j.ops) {
		return m.confirmWrites(j)
	}
	op := &j.ops[j.next]
	kind, _, overtakes := op.describe()
	switch w := op.Remote.grant; {
	case w.revoked:
		m.finish(j, errRevoked)
		return true
	case kind == atomics && !m.conn.Atomics:
		m.finish(j, noAtomics(m.conn.Info.WhyNoAtomics))
		return true
	case kind == atomics && !w.atomics:
		m.finish(j, errOtherDevice)
		return true
	}
	if op.fence {
		op.fence, j.fenced = false, j.begun
	}
	if j.fenced&overtakes != 0 {
		return j.unconfirmed && m.confirmWrites(j) // and wait until the job is quiet
	}
	rest := op.Buf[j.offset:]
	if kind != writes && !m.canRead() || len(rest) > smallScratch && m.bytes >= workBytes {
		return false
	}

	ch := chunk{job: j, isRead: kind != writes, isAtomic: kind == atomics, grant: op.Remote.grant, pin: op.pin}
	key := m.scratch.reg.Key
	small := m.scratch.mem[int(m.free[len(m.free)-1])*smallScratch:]
	switch {
	case kind == atomics:
		ch.buf, ch.old = small[:8], op.Old
	case op.pin != nil:
		ch.buf, key = rest[:min(len(rest), directChunk)], op.pin.reg.Key
		op.pin.chunks++
	case len(rest) <= smallScratch:
		ch.buf = small[:len(rest)]
	case len(m.large) == 0:
		return false
	default:
		ch.large, m.large = m.large[len(m.large)-1], m.large[:len(m.large)-1]
		ch.buf = ch.large[:min(len(rest), largeScratch)]
	}
	if op.pin == nil && kind == writes {
		copy(ch.buf, rest)
	} else if op.pin == nil && kind == reads {
		ch.dst = rest
	}
	ch.grant.chunks++
	// The CPU copies what goes inline, and only our own memory is sure to be there for it.
	inline := kind == writes && len(ch.buf) <= m.conn.Info.MaxInline && (op.Region == nil || !op.Region.foreign)
	send := fabric.Send{
		Op: op.Kind, Key: key, Inline: inline,
		RemoteKey: ch.grant.key, Addr: ch.grant.addr + uint64(op.Off) + uint64(j.offset),
		Operand: op.Operand, Swap: op.Swap,
	}
	j.begun |= kind
	if j.offset += len(ch.buf); j.offset >= len(op.Buf) {
		j.next, j.offset = j.next+1, 0
	}
	m.launch(ch, send)
	return true
}

// canRead reports whether a read fits the depth and leaves room for a probe.
func (m *Memory) canRead() bool {
	return m.reads+m.conn.Host.ProbesInFlight() < m.conn.Info.ReadDepth && m.reads < max(1, m.conn.Info.ReadDepth-1)
}

// confirmWrites posts a probe, whose answer proves that j's writes are in place.
func (m *Memory) confirmWrites(j *Job) bool {
	if !m.canRead() {
		return false
	}
	m.launch(chunk{job: j, isRead: true, buf: m.conn.Probe.Buf}, m.conn.Probe)
	return true
}

func (m *Memory) launch(ch chunk, s fabric.Send) {
	i := m.free[len(m.free)-1]
	m.free = m.free[:len(m.free)-1]
	ch.end = ch.job.progress
	m.chunks[i] = ch
	m.bytes += len(ch.buf)
	if ch.isRead {
		m.reads++
	}
	ch.job.chunks++
	ch.job.unconfirmed = !ch.isRead
	s.ID, s.Buf, s.Signaled = m.conn.FirstID+uint64(i), ch.buf, true
	m.conn.Batch.Sends = append(m.conn.Batch.Sends, s)
}

// Complete handles the success of the work request with the given ID.
func (m *Memory) Complete(id uint64) {
	i := uint8(id - m.conn.FirstID)
	ch := m.chunks[i]
	copy(ch.dst, ch.buf)
	if ch.old != nil {
		*ch.old = binary.NativeEndian.Uint64(ch.buf)
	}
	m.freeChunk(i)
	j := ch.job
	if j == nil {
		return
	}
	if ch.isRead {
		j.proven, m.stalled = ch.end, false
	}
	if j.chunks--; j.chunks == 0 && !j.unconfirmed {
		j.begun, j.fenced = 0, 0
		if j.next == len(j.ops) {
			m.finish(j, nil)
		}
	}
}

// freeChunk gives back what a chunk holds, once the device is done with it.
func (m *Memory) freeChunk(i uint8) {
	ch := &m.chunks[i]
	m.free = append(m.free, i)
	m.bytes -= len(ch.buf)
	if ch.isRead {
		m.reads--
	}
	if ch.large != nil {
		m.large = append(m.large, ch.large)
	}
	if w := ch.grant; w != nil {
		w.chunks--
		m.releaseIfIdle(w)
	}
	if p := ch.pin; p != nil {
		if p.chunks--; p.chunks == 0 && p.dropped {
			m.changed.Wake()
		} else if p.chunks == 0 && p.closeWhenIdle {
			go p.close() //nolint:errcheck // its job has already failed, and nobody is left to tell
		}
	}
	*ch = chunk{}
}
