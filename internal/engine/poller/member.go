package poller

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/rdmanet/rdmanet/internal/transport/fabric"
)

// A Handler is a trunk as its poller sees it. Its methods are called with
// the trunk's lock held, and must not wait.
type Handler interface {
	// Complete handles completions, oldest first, at about the given time of Member.Now.
	// It must not keep the slice.
	Complete(done []fabric.Completion, now time.Duration)

	// Flush posts whatever has come due.
	Flush()
}

// MemberConfig describes a trunk to its poller.
type MemberConfig struct {
	Lock    *sync.Mutex
	Handler Handler
	Depth   int // the most work requests that it has outstanding

	// Spin is how long its callers poll before they sleep. Zero leaves that to
	// the poller, and a negative value means that nobody spins for its sake.
	Spin time.Duration
}

// A Member is one trunk's place in a poller.
type Member struct {
	// These never change.
	poller  *Poller
	mu      *sync.Mutex
	handler Handler
	depth   int
	spin    time.Duration
	tag     uint64
	id      uint64 // unique in the process

	arms atomic.Uint64

	// mu guards these.
	polls uint64
	wakes wakeQueue
}

var lastID atomic.Uint64

// Join adds a trunk. It must call Leave in the end.
func (p *Poller) Join(cfg MemberConfig) *Member {
	m := &Member{poller: p, mu: cfg.Lock, handler: cfg.Handler, depth: cfg.Depth, spin: cfg.Spin, id: lastID.Add(1)}
	p.members.add(m)
	p.attend()
	return m
}

// Leave ends the delivery of completions, apart from any that are already on their
// way to the handler.
func (m *Member) Leave() { m.poller.members.remove(m) }

// Waiters returns how many callers and members keep the queue of m attended.
func (m *Member) Waiters() int { return int(m.poller.waiters.Load()) }

// Tag is what the ID of each of the member's work requests must have above OwnBits.
func (m *Member) Tag() uint64 { return m.tag }

// Now returns the time on the poller's clock, which is monotonic and starts above zero.
func (m *Member) Now() time.Duration { return m.poller.turns.now() }

// deliver hands completions to the handler.
func (m *Member) deliver(done []fabric.Completion, now time.Duration) {
	m.mu.Lock()
	m.handler.Complete(done, now)
	m.mu.Unlock()
}

// Attend says that the caller, who may have been polling for itself, will not be back soon.
func (m *Member) Attend() {
	if p := m.poller; p.callerPolled.Load() {
		p.callerPolled.Store(false)
		p.attend()
	}
}

// Drain returns once every completion that is in the queue now has been handled.
// The lock is held, and is released meanwhile.
func (m *Member) Drain() {
	m.mu.Unlock()
	m.poller.drain()
	m.mu.Lock()
}

// Poll looks at the queue once, unless somebody else is doing so. It is for a caller
// who may never have to wait, and so also gives the rest of the program its turns. The
// lock is held, and may be released meanwhile.
func (m *Member) Poll() {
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

// Stats counts what a poller has done for one member.
type Stats struct {
	Polls uint64 // by the member's own callers
	Arms  uint64 // requests for an interrupt, when its completion had been the latest
}

// Stats returns the counts so far. The lock is held.
func (m *Member) Stats() Stats { return Stats{m.polls, m.arms.Load()} }
