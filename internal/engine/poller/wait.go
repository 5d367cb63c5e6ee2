package poller

import (
	"cmp"
	"context"
	"sync"
	"sync/atomic"
)

// A Cond is something that a trunk's callers wait for. It is like a [sync.Cond],
// but the queue is polled for as long as anyone waits. The trunk's lock guards
// it. The zero value is ready, and may pass to another trunk while nobody waits.
type Cond struct {
	sleepers sync.Cond
	callers  *Callers // who sleep
	wakes    uint32   // calls of Wake
	sleeping int32    // callers that wait on sleepers
	spinners int32
	queued   bool // it is in their wakeQueue
	seated   bool // a caller sleeps in the netpollSeat

	// signals counts the calls of Wake for spinners, who do not hold the lock.
	signals atomic.Uint32
}

// Wake ends every wait on c.
func (c *Cond) Wake() {
	c.wakes++
	if c.spinners > 0 || c.sleeping > 0 || c.seated {
		c.wakeWaiters()
	}
}

func (c *Cond) wakeWaiters() {
	if c.spinners > 0 {
		c.signals.Add(1)
	}
	if c.sleeping > 0 && !c.queued {
		c.callers.wakes.add(c)
	}
	if c.seated {
		p := c.callers.poller
		p.seat.wake(p.arming.Load())
	}
}

// Wait has the handler flush, and then waits until c is woken or ctx is done. The
// lock is held, and is released meanwhile. The caller then checks its condition
// again.
//
// b is the record of spins for this kind of wait. If it is nil, the caller does
// not poll for itself.
func (m *Callers) Wait(ctx context.Context, c *Cond, b *Backoff) (slept bool) {
	wakes := c.wakes
	m.flush()
	return c.wakes == wakes && m.WaitFlushed(ctx, c, b)
}

// WaitFlushed is Wait for a caller who knows that the handler has nothing to flush.
func (m *Callers) WaitFlushed(ctx context.Context, c *Cond, b *Backoff) (slept bool) {
	p, wakes, done := m.poller, c.wakes, ctx.Done()
	if b != nil && (m.spin > 0 || p.waiters.Load() == 0) && m.startSpin(b) {
		if m.spinOn(c, b, done) {
			return false
		}
	} else {
		p.waiters.Add(1)
	}
	if p != m.poller { // the trunk has got another link during the spin
		p.waiters.Add(-1)
		m.poller.waiters.Add(1)
	}
	if slept = c.wakes == wakes; slept {
		m.poller.attend()
		m.asleep++
		if done == nil {
			m.sleepUntilWoken(c)
		} else {
			m.sleepUntilDone(ctx, c)
		}
		m.asleep--
	}
	m.poller.waiters.Add(-1)
	return slept
}

// startSpin reports whether the caller should poll for itself, and if so makes it
// a spinning caller. That saves two changes of goroutine for each
// message. With other waiters the background loop does better, because it lets
// those that it wakes run at once. But a caller that has set its spin
// always gets it.
func (m *Callers) startSpin(b *Backoff) bool {
	p := m.poller
	lone := p.state.Load() < callerSpinning && p.maySpin()
	wanted := m.spin > 0 || m.spin == 0 && lone && b.try()
	if wanted {
		p.state.Add(callerSpinning)
	}
	return wanted
}

// spinOn polls until c is woken, and reports whether it was. If not, it has added
// the caller to the waiters.
func (m *Callers) spinOn(c *Cond, b *Backoff, cancel <-chan struct{}) (woken bool) {
	p, signals := m.poller, c.signals.Load()
	l := look{retries: spinRetries}
	limit := cmp.Or(m.spin, b.limit())
	c.spinners++
	m.mu.Unlock()

	polls, found := uint64(0), false
	start := p.turns.now()
	for now := start; now-start < limit; now = p.turns.now() {
		if m.spin > 0 && (now-start > shortSpin || p.waiters.Load() > 0 || p.state.Load() >= 2*callerSpinning) {
			p.turns.yield(now)
		} else {
			p.turns.yieldIfDue(now)
		}
		polls++
		l.now = now
		found = p.poll(l).found
		if woken = c.signals.Load() != signals; woken || isClosed(cancel) {
			break
		}
		if m.spin == 0 && p.waiters.Load() > 0 { // the loop serves several callers better
			break
		}
	}
	if woken {
		p.noteCallerPolled()
	} else {
		p.waiters.Add(1) // before the role is given up, so that the loop takes it over
	}
	p.stopPolling(callerSpinning)

	m.mu.Lock()
	c.spinners--
	m.polls += polls
	b.record(woken && found)
	return woken
}

func (p *Poller) noteCallerPolled() {
	if !p.callerPolled.Load() { // a load is much cheaper than a store
		p.callerPolled.Store(true)
	}
}

func isClosed(ch <-chan struct{}) bool {
	select {
	case <-ch:
		return true
	default:
		return false
	}
}

// takeSeat reports whether the caller may sleep in the netpollSeat. It may if it is the only
// one that waits on a queue in use, or the only one that has slept lately.
func (m *Callers) takeSeat(c *Cond) bool {
	p := m.poller
	return p.seat != nil && (lastWaiter.Swap(c) == c || p.waiters.Load() == 1 && p.maySpin()) && p.seat.take(m.id)
}

// lastWaiter is what the last sleep in this process was for. Two in a row for the same
// show that only one stream is in use.
var lastWaiter atomic.Pointer[Cond]

func (m *Callers) sleepUntilWoken(c *Cond) {
	if c.callers != m {
		c.callers, c.sleepers.L = m, m.mu
	}
	if p := m.poller; p.state.Load() == armed && m.takeSeat(c) {
		c.seated = true
		m.mu.Unlock()
		p.seat.sleep()
		m.mu.Lock()
		c.seated = false
		p.seat.leave()
		return
	}
	c.sleeping++
	c.sleepers.Wait()
	m.wakes.noteRunning()
}

func (m *Callers) sleepUntilDone(ctx context.Context, c *Cond) {
	// A call that comes too late must leave c alone, since c may have passed to
	// another trunk by then.
	waiting := true
	stop := context.AfterFunc(ctx, func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		if waiting {
			c.Wake()
		}
	})
	m.sleepUntilWoken(c)
	waiting = false
	stop()
}
