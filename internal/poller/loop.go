package poller

import "time"

// loopRetries is how often the background loop looks at an empty queue within
// one call to the transport. It is few, because goroutines may be waiting to run.
const loopRetries = 8

// loop is the background loop. Its caller has set loopRunning.
func (p *Poller) loop() {
	if p.opts.Private {
		for !p.arm() {
		}
		return
	}
	p.turns.restart()
	var spinUntil time.Duration // zero unless a spin is under way
	for retries := 0; ; {
		r := p.poll(look{retries: retries})
		if p.callerTakesOver() {
			p.stopPolling(loopRunning)
			return
		}
		now := p.turns.now()
		if r.found && spinUntil != 0 {
			p.loopBackoff.record(true)
			spinUntil = 0
		}
		var spin bool
		switch {
		case r.more:
			spin = true
		case spinUntil == 0:
			if spin = r.spin && p.loopBackoff.try(); spin {
				spinUntil = now + maxSpin
			}
		default:
			if spin = now < spinUntil; !spin {
				p.loopBackoff.record(false)
				spinUntil = 0
			}
		}
		if !spin && p.arm() {
			return
		}
		p.turns.yield(now)
		if retries = 0; !r.found {
			retries = loopRetries
		}
	}
}

// callerTakesOver reports whether a caller is polling, or is expected back.
func (p *Poller) callerTakesOver() bool {
	return p.state.Load()&callerSpinning != 0 ||
		p.waiters.Load() == 0 && p.callerPolled.Load() && p.callerPolled.Swap(false)
}

// arm tries to end the loop by arming the queue, and reports whether it has.
func (p *Poller) arm() bool {
	// The bit is set first, so that a call of Ready always clears it.
	wasArmed := p.state.Or(armed)&armed != 0
	if p.poll(look{arm: !wasArmed}).more {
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
