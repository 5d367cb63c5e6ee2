package onesided

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/rdmanet/rdmanet/internal/engine/wire"
	"github.com/rdmanet/rdmanet/internal/transport/fabric"
)

// This file carries remote memory from one link to the next. Keys belong to a link, so each end
// registers its memory again and tells the peer the new ones. Reads and writes that were under
// way are then repeated. An atomic cannot be, since the peer's device may have carried it out.

// ErrOutcomeUnknown is the error of a job whose atomic was under way when the link failed.
var ErrOutcomeUnknown = errors.New("the link failed during an atomic operation, which may or may not have taken effect")

// A linkState says whether a Memory can use its link.
//
//	linked ─ Suspend ─▶ unlinked ─ Attach ─▶ registering ─▶ linked
type linkState uint8

const (
	linked linkState = iota
	unlinked
	registering
)

// Suspend is called when the link has failed. Completions may still be passed in, until Detach.
func (m *Memory) Suspend() { m.link = unlinked }

// Detach runs once the link's device has stopped. It returns a function that, without the
// lock, undoes every registration.
func (m *Memory) Detach() func() {
	m.link = unlinked
	for i := range uint8(Depth) {
		if ch := &m.chunks[i]; ch.job != nil && ch.isAtomic {
			m.finish(ch.job, ErrOutcomeUnknown)
		}
	}
	for i := range uint8(Depth) {
		if j := m.chunks[i].job; j != nil {
			m.enqueue(j)
		}
		if !slices.Contains(m.free, i) {
			m.freeChunk(i)
		}
	}
	for i := range m.jobs.Len() {
		(*m.jobs.At(i)).rewind()
	}
	m.stalled = true
	m.notices.DeleteFunc(func(n notice) bool { return n.typ >= wire.Rekey })
	pins := slices.Collect(maps.Keys(m.pins))
	for _, p := range pins {
		p.registered = false
	}
	m.changed.Wake()
	return func() {
		for _, p := range pins {
			_ = p.unregister(false) // with the queue pair gone, a failure exposes nothing
		}
	}
}

// rewind goes back to what is not known to be done. The fences that have been passed are
// forgotten, so each operation that is repeated gets one.
func (j *Job) rewind() {
	for i := j.proven.next; i <= j.next && i < len(j.ops); i++ {
		j.ops[i].fence = true
	}
	j.progress, j.chunks, j.unconfirmed, j.begun, j.fenced = j.proven, 0, j.proven.next == len(j.ops), 0, 0
}

// IsStalled reports whether jobs wait, and none has got any further since a link was lost.
func (m *Memory) IsStalled() bool { return m.stalled && (m.jobs.Len() > 0 || len(m.free) < Depth) }

// Suits reports whether the memory can move to a link with that Info.
func (m *Memory) Suits(info fabric.Info) bool { return m.readsNeedWrite || !info.ReadsNeedRemoteWrite }

// Attach starts to use a new link, once the function from Detach has returned.
func (m *Memory) Attach(conn Connection) {
	m.conn, m.link = conn, registering
	go func() {
		m.lock()
		defer m.unlock()
		isCurrent := func() bool { return m.link == registering && m.conn.Number == conn.Number && m.err == nil }
		for due := m.unregistered(); len(due) > 0 && isCurrent(); due = m.unregistered() {
			for i := 0; i < len(due) && isCurrent(); i++ {
				err := m.register(due[i])
				if err != nil {
					conn.Host.Fail(fmt.Errorf("remote memory cannot move to the connection's new link: %w", err))
					return
				}
			}
		}
		if isCurrent() {
			m.announceKeys()
		}
	}()
}

func (m *Memory) unregistered() (due []*pin) {
	for p := range m.pins {
		if !p.registered && !p.dropped {
			due = append(due, p)
		}
	}
	return due
}

func (m *Memory) announceKeys() {
	for token, x := range m.exports {
		if x.state == shared {
			m.notices.Push(notice{wire.Rekey, token, x})
		}
	}
	m.notices.Push(notice{typ: wire.Rekeyed})
	m.link = linked
}
