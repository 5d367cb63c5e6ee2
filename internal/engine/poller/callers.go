package poller

import (
	"sync"
	"sync/atomic"
	"time"
)

// Callers is the calls that wait on one trunk. They attend the queue of its present link.
type Callers struct {
	// These never change.
	mu    *sync.Mutex
	flush func()
	spin  time.Duration
	id    uint64    // unique in the process
	epoch time.Time // of Now

	arms atomic.Uint64

	// mu guards these.
	poller *Poller
	asleep int32 // of the poller's waiters, how many sleep here
	polls  uint64
	wakes  wakeQueue
}

var lastID atomic.Uint64

// Follow makes the callers attend the queue of another of their trunk's links. The lock is held.
func (m *Callers) Follow(link *Member) {
	m.poller.waiters.Add(-m.asleep)
	m.poller, m.wakes.holdAfter = link.home, 0
	m.poller.waiters.Add(m.asleep)
	m.poller.attend()
}

// Waiters returns how many callers keep the queue attended. The lock is held.
func (m *Callers) Waiters() int { return int(m.poller.waiters.Load()) }

// Now returns the time on the trunk's clock, which is monotonic and starts above zero.
func (m *Callers) Now() time.Duration { return time.Since(m.epoch) + 1 }

// Attend says that the caller, who may have been polling for itself, will not be back soon.
// The lock is held.
func (m *Callers) Attend() {
	if p := m.poller; p.callerPolled.Load() {
		p.callerPolled.Store(false)
		p.attend()
	}
}

// Poll looks at the queue once, unless somebody else is doing so. It is for a caller
// who may never have to wait, and so also gives the rest of the program its turns. The
// lock is held, and may be released meanwhile.
func (m *Callers) Poll() {
	p := m.poller
	if p.opts.Private {
		return
	}
	now := p.turns.now()
	if p.turns.netpollDue(now) && !m.wakes.isFinishingBatch(now) {
		if p.callerYields.Swap(true) {
			return // the callers that a poll would wake would keep Go from its netpoller
		}
		m.wakes.hold(now)
		m.mu.Unlock()
		p.turns.yield(now)
		m.mu.Lock()
		now = p.turns.now()
		m.wakes.release(now)
		p.callerYields.Store(false)
	}
	if !p.pollMu.TryLock() {
		return
	}
	m.polls++
	m.mu.Unlock()
	found := p.pollLocked(look{now: now}).found
	p.pollMu.Unlock()
	if found && !p.callerFound.Load() {
		p.callerFound.Store(true)
	}
	p.noteCallerPolled()
	m.mu.Lock()
}

// PollOnce is Poll for a caller that never waits, and so also looks at a private queue that is worth
// spinning on. It does nothing if the queue's poller is done. It returns that poller.
func (m *Callers) PollOnce(done *Poller) *Poller {
	switch p := m.poller; {
	case p == done:
	case !p.opts.Private:
		m.Poll()
	case p.maySpin() && p.pollMu.TryLock():
		m.polls++
		m.mu.Unlock()
		p.pollLocked(look{now: p.turns.now()})
		p.pollMu.Unlock()
		m.mu.Lock()
	}
	return m.poller
}

// Stats counts what pollers have done for one trunk.
type Stats struct {
	Polls uint64 // by its own callers
	Arms  uint64 // requests for an interrupt, when its completion had been the latest
}

// Stats returns the counts so far. The lock is held.
func (m *Callers) Stats() Stats { return Stats{m.polls, m.arms.Load()} }
