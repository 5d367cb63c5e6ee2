package poller

import (
	"sync"
	"time"

	"github.com/rdmanet/rdmanet/internal/transport/fabric"
)

// A Handler is a link as its poller sees it. Its methods are called with
// its trunk's lock held, and must not wait.
type Handler interface {
	// Complete handles completions, oldest first, at about the given time of Callers.Now.
	// It must not keep the slice.
	Complete(done []fabric.Completion, now time.Duration)

	// Flush posts whatever has come due on the trunk.
	Flush()
}

// MemberConfig describes a link to its poller.
type MemberConfig struct {
	Handler Handler
	Depth   int // the most work requests that it has outstanding

	// Callers is that of the trunk's earlier links. For its first it is nil, and the rest is set.
	Callers *Callers

	Lock *sync.Mutex

	// Spin is how long its callers poll before they sleep. Zero leaves that to
	// the poller, and a negative value means that nobody spins for its sake.
	Spin time.Duration
}

// A Member is one link's place in a poller. Its fields never change.
type Member struct {
	*Callers
	home    *Poller
	handler Handler
	depth   int
	tag     uint64
	skew    time.Duration // of the trunk's clock against the poller's
}

// Join adds a link. It must call Leave in the end.
func (p *Poller) Join(cfg MemberConfig) *Member {
	m := &Member{Callers: cfg.Callers, home: p, handler: cfg.Handler, depth: cfg.Depth}
	if m.Callers == nil {
		m.Callers = &Callers{mu: cfg.Lock, flush: cfg.Handler.Flush, spin: cfg.Spin, id: lastID.Add(1), epoch: p.turns.epoch, poller: p}
	}
	m.skew = p.turns.epoch.Sub(m.epoch)
	p.members.add(m)
	p.attend()
	return m
}

// Leave ends the delivery of completions, apart from any that are already on their
// way to the handler.
func (m *Member) Leave() { m.home.members.remove(m) }

// Tag is what the ID of each of the member's work requests must have above OwnBits.
func (m *Member) Tag() uint64 { return m.tag }

// deliver hands completions to the handler.
func (m *Member) deliver(done []fabric.Completion, now time.Duration) {
	m.mu.Lock()
	m.handler.Complete(done, max(1, now+m.skew))
	m.mu.Unlock()
}

// Drain returns once every completion that is in the queue now has been handled.
// The lock is held, and is released meanwhile.
func (m *Member) Drain() {
	m.mu.Unlock()
	m.home.drain()
	m.mu.Lock()
}
