package poller

import "time"

// loop is the background loop. Its caller has set loopRunning.
func (p *Poller) loop() {
	for !p.pollWhileBusy() && !p.arm() {
		p.turns.yield(p.turns.now())
	}
}

// pollWhileBusy polls for as long as completions keep coming and spinning for them
// pays. It reports whether it has left the queue to a caller, which ends the loop.
func (p *Poller) pollWhileBusy() (handedOver bool) {
	if !p.maySpin() || !p.callerIsPolling() && !p.loopBackoff.try() {
		return false
	}
	var idleSince time.Duration // zero while completions keep coming
	for r := p.poll(look{now: p.turns.restart()}); ; {
		if p.callerIsPolling() {
			p.callerPolled.Store(false)
			p.stopPolling(loopRunning)
			return true
		}
		now := p.turns.now()
		switch {
		case r.found:
			idleSince = 0
		case idleSince == 0:
			idleSince = now
		case now-idleSince > p.loopLimit():
			p.loopBackoff.record(false)
			return false
		}
		if !r.spin && !r.more || !p.maySpin() {
			return false
		}
		p.turns.yield(now)
		if p.callerFound.Load() {
			p.callerFound.Store(false)
			idleSince = 0
		}
		next := look{now: now}
		if idleSince != 0 { // or else callers that have been woken may be waiting for the processor
			next.retries = spinRetries
		}
		if r = p.poll(next); r.found {
			p.loopBackoff.record(true)
		}
	}
}

// loopLimit returns how long the loop spins without a completion. With several callers it
// never takes the long spin, since one wake-up serves them all.
func (p *Poller) loopLimit() time.Duration {
	if p.waiters.Load() > 1 {
		return shortSpin
	}
	return p.loopBackoff.limit()
}

// callerIsPolling reports whether a caller is polling, or is expected back.
func (p *Poller) callerIsPolling() bool {
	return p.state.Load() >= callerSpinning || p.waiters.Load() == 0 && p.callerPolled.Load()
}

// arm tries to end the loop by arming the queue, and reports whether it has.
func (p *Poller) arm() bool {
	// The bit is set first, so that a call of Ready always clears it.
	p.state.Or(armed)
	p.arming.Store(true)
	more := p.poll(look{now: p.turns.now(), arm: true}).more
	p.arming.Store(false)
	if more {
		p.state.And(^armed) // what is left in the queue raises no interrupt
		return false
	}
	for {
		state := p.state.Load()
		if state&armed == 0 {
			return false // Ready has come, and has left its completion to this loop
		}
		if p.state.CompareAndSwap(state, state&^loopRunning) {
			return true
		}
	}
}
