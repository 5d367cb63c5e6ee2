// Package poller takes completions from a queue that many trunks share, and
// hands each to its trunk. It is the only place that spins, asks for an
// interrupt, or puts a caller to sleep.
//
// At any moment at least one of these is responsible for the queue:
//
//   - The device, when the queue is armed, which means that the next completion
//     raises an interrupt. That calls Ready.
//   - The background loop, which polls for as long as completions keep coming,
//     and wakes the callers through Go's scheduler. It ends by arming the queue.
//   - A spinning caller, who polls for itself because no other caller waits.
//   - The watchdog timer, after that caller has left and while nobody waits. If
//     no caller has come back by the time it fires, it has the queue armed.
package poller

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/rdmanet/rdmanet/internal/transport/fabric"
)

const (
	// pollBatch is the most completions that one poll takes.
	pollBatch = 64

	// spinRetries is how often a spin looks at an empty queue within one call to the
	// transport. That takes a few microseconds.
	spinRetries = 200
)

// Poller.state is the sum of these, which say who is responsible for the queue.
const (
	armed uint32 = 1 << iota
	loopRunning
	callerSpinning // once for each such caller
)

// Options configure a poller.
type Options struct {
	// Private says that the queue serves one trunk and costs nothing to arm.
	// It is then always armed, and is spun on only while no other such queue is in use.
	Private bool

	// Yield, if set, runs between two polls in place of the calls to Go's
	// scheduler and netpoller. A test uses it to let virtual time pass.
	Yield func()
}

// A Poller is the consumer of one completion queue.
type Poller struct {
	queue   fabric.CompletionQueue
	opts    Options
	members memberTable
	runLoop func() // p.loop, made once so that starting it allocates nothing

	state atomic.Uint32

	// waiters counts the callers that are asleep or have yet to run after being woken.
	waiters atomic.Int32

	// callerPolled says that a caller has polled since the flag was last cleared,
	// and is likely to do so again.
	callerPolled atomic.Bool

	// callerFound says that Callers.Poll has found completions since the loop last looked.
	callerFound atomic.Bool

	// callerYields says that a call of Callers.Poll waits for Go's netpoller. Others do not
	// join it, since they have work to do.
	callerYields atomic.Bool

	// onlyBusy says that no other private queue was ready between this one's last two calls of Ready.
	onlyBusy atomic.Bool

	// arming says that the loop is in the poll after which it sleeps.
	arming atomic.Bool

	seat     *netpollSeat // nil in virtual time
	watchdog watchdog
	turns    turnTaker

	loopBackoff Backoff // belongs to the background loop

	// pollMu is held from a poll until its completions have been delivered, which
	// keeps them in order. It is taken before a member's lock, and guards the rest.
	pollMu  sync.Mutex
	request fabric.Poll
	latest  *Member // got the latest completion
}

// Of returns the poller of queue. The first call makes it, with opts.
func Of(queue fabric.CompletionQueue, opts Options) *Poller {
	return queue.Consumer(func() fabric.Consumer {
		p := &Poller{queue: queue, opts: opts}
		size := pollBatch
		if opts.Private {
			size /= 4 // there is one of these for each trunk
		}
		p.request.Done = make([]fabric.Completion, 0, size)
		p.runLoop = p.loop
		p.watchdog.onTick = p.checkCallers
		p.turns.init(opts)
		if opts.Yield == nil {
			p.seat = sharedSeat()
		}
		return p
	}).(*Poller)
}

// A look says how to poll.
type look struct {
	now time.Duration // a recent reading of the clock

	// These are as in [fabric.Poll].
	arm     bool
	retries int
}

// A pollResult says what one poll found.
type pollResult struct {
	found bool // there were completions
	more  bool // the queue may hold more
	spin  bool // the member that got the latest one allows spinning
}

// poll reads the queue once and delivers what it finds.
func (p *Poller) poll(l look) pollResult {
	p.pollMu.Lock()
	r := p.pollLocked(l)
	p.pollMu.Unlock()
	return r
}

func (p *Poller) pollLocked(l look) pollResult {
	p.request.Arm, p.request.Retries = l.arm, l.retries
	p.queue.Poll(&p.request)
	done := p.request.Done
	r := pollResult{found: len(done) > 0, more: len(done) == cap(done)}
	for len(done) > 0 {
		tag, n := tagOf(done[0].ID), 1
		for n < len(done) && tagOf(done[n].ID) == tag {
			n++
		}
		if m := p.members.find(tag); m != nil {
			p.latest = m
			m.deliver(done[:n], l.now)
		}
		done = done[n:]
	}
	r.spin = p.latest != nil && p.latest.spin >= 0
	if l.arm && p.latest != nil && !p.opts.Private {
		p.latest.arms.Add(1)
	}
	return r
}

// drain delivers every completion that is in the queue now.
func (p *Poller) drain() {
	p.pollMu.Lock()
	defer p.pollMu.Unlock()
	// The bound keeps a flood of newer completions from holding up the caller.
	for left := p.members.totalDepth(); left >= 0; left -= cap(p.request.Done) {
		if !p.pollLocked(look{now: p.turns.now()}).more {
			return
		}
	}
}

// Ready implements [fabric.Consumer].
func (p *Poller) Ready() {
	if p.opts.Private {
		p.onlyBusy.Store(lastReady.Swap(p) == p)
	}
	p.state.And(^armed)
	if p.state.CompareAndSwap(0, loopRunning) {
		p.loop()
	}
}

// lastReady is the poller of the private queue that was last ready.
var lastReady atomic.Pointer[Poller]

// maySpin reports whether the queue is worth a processor. There can be thousands of private
// queues, so one of them is only while no other is in use.
func (p *Poller) maySpin() bool { return !p.opts.Private || p.onlyBusy.Load() && lastReady.Load() == p }

// attend starts the background loop, unless the queue is armed or being polled.
// Whoever polls it looks at the count of waiters when it stops.
func (p *Poller) attend() {
	if p.state.Load() == 0 && p.state.CompareAndSwap(0, loopRunning) {
		go p.runLoop()
	}
}

// stopPolling gives up role without arming the queue, and sees that another is
// responsible for it.
func (p *Poller) stopPolling(role uint32) {
	switch {
	case p.state.Add(-role) != 0:
	case p.waiters.Load() > 0 || p.opts.Private:
		p.attend()
	default:
		p.watchdog.start()
	}
}

// checkCallers is the watchdog's work. It reports whether callers are still
// doing the polling.
func (p *Poller) checkCallers() bool {
	if p.callerPolled.Swap(false) && p.state.Load()&(armed|loopRunning) == 0 {
		return true
	}
	p.attend()
	return false
}
