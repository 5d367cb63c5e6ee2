package poller

import (
	"math/bits"
	"time"
)

const (
	// crowdSpin is the loop's limit while several connections are in use. A sleep then
	// costs less, since one wake-up serves them all.
	crowdSpin = 30 * time.Microsecond

	// contendedSpin is its limit on a contended core, where other threads get that time.
	contendedSpin = time.Millisecond

	// pollsBeforeYield is how many empty polls in a row the loop makes before it tests
	// whether its core is contended.
	pollsBeforeYield = 2
)

// loop is the background loop. Its caller has set loopRunning.
func (p *Poller) loop() {
	for !p.pollWhileBusy() && !p.arm() {
		p.turns.yield(p.turns.now())
	}
}

// pollWhileBusy polls for as long as completions keep coming and spinning for them
// pays. It reports whether it has left the queue to a caller, which ends the loop.
func (p *Poller) pollWhileBusy() (handedOver bool) {
	if p.opts.Private {
		return false
	}
	if !p.contention.high() && !p.callerIsPolling() && !p.loopBackoff.try() {
		return false
	}
	idleSince, emptyPolls := p.turns.restart(), uint(0)
	for r := p.poll(look{now: idleSince}); ; {
		if p.callerIsPolling() {
			p.callerPolled.Store(false)
			p.stopPolling(loopRunning)
			return true
		}
		now := p.turns.now()
		p.contention.update(now, r.completions)
		if r.found {
			idleSince, emptyPolls = now, 0
		} else if emptyPolls++; now-idleSince > p.loopLimit(r.alone) {
			p.loopBackoff.record(false)
			return false
		}
		if !r.spin && !r.more {
			return false
		}
		next, othersRan := p.pause(now, emptyPolls)
		// If the answer came while another thread had this core, a spin would have delayed it.
		if r = p.poll(next); r.found && !othersRan {
			p.loopBackoff.record(true)
		}
	}
}

// pause lets others run between two of the loop's polls. It returns how to make the next,
// and whether another thread has used the core. emptyPolls counts the polls since the
// last completion.
func (p *Poller) pause(now time.Duration, emptyPolls uint) (next look, othersRan bool) {
	if !p.contention.high() {
		p.turns.yield(now)
		if emptyPolls > pollsBeforeYield && p.contention.worthTesting(now) {
			now, othersRan = p.yieldCore()
		}
		return look{now: now, retries: spinRetries}, othersRan
	}
	// Each runtime.Gosched wakes another thread, which would compete for the cores too.
	// So the calls get rarer: they come after 1, 2, 4, 8... empty polls.
	if bits.OnesCount(emptyPolls) <= 1 {
		p.turns.yield(now)
	} else {
		p.turns.yieldIfDue(now)
	}
	if emptyPolls > 0 {
		now, othersRan = p.yieldCore()
	}
	return look{now: now}, othersRan
}

// yieldCore offers the loop's core to other threads. It returns the time afterwards, and
// whether one of them has used it.
func (p *Poller) yieldCore() (now time.Duration, othersRan bool) {
	start := p.turns.now()
	p.schedYield()
	now = p.turns.now()
	p.contention.noteYield(start, now)
	return now, now-start > quickYield
}

// loopLimit returns how long the loop spins without a completion.
func (p *Poller) loopLimit(alone bool) time.Duration {
	switch {
	case p.contention.high():
		return contendedSpin
	case alone:
		return p.loopBackoff.limit()
	}
	return crowdSpin
}

// callerIsPolling reports whether a caller is polling, or is expected back.
func (p *Poller) callerIsPolling() bool {
	return p.state.Load()&callerSpinning != 0 || p.waiters.Load() == 0 && p.callerPolled.Load()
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
