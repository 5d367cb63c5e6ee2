package engine

import (
	"errors"
	"fmt"
	"syscall"
	"time"

	"github.com/rdmanet/rdmanet/internal/engine/trunk"
	"github.com/rdmanet/rdmanet/internal/transport/fabric"
)

// This file holds all that happens to a trunk because time passes. Times are
// on the poller's clock, and zero means never.

const (
	// openTimeout is how long a dialer has to follow up the answer to its dial.
	openTimeout = 10 * time.Second

	// A dialer keeps a trunk without streams for idleLinger. A listener leaves the end
	// to the dialer, unless that takes idleTimeout.
	idleLinger  = 3 * time.Second
	idleTimeout = 10 * time.Second

	// byeTimeout is how long an end waits for the Bye or the disconnect that answers its own.
	byeTimeout = time.Second

	// maxLinger is how long closed streams carry on without progress.
	maxLinger = 2 * time.Minute

	// A timer that is more than maxLateness late shows that this process has not been
	// running. The peer is not to blame for that, and gets the time back, up to maxGrace.
	maxLateness = 50 * time.Millisecond
	maxGrace    = time.Second
)

var (
	errNoOpen   = errors.New("the dialer did not finish its handshake in time")
	errNoAnswer = errors.New("the listener has not taken up the new link in time")
)

// A runnerTimer is the one timer that all of a trunk's slow work shares.
type runnerTimer struct {
	timer *time.Timer
	at    time.Duration

	// graceUntil is the earliest time at which the runner gives up on anything.
	graceUntil time.Duration
}

func (t *runnerTimer) stop() {
	if t.timer != nil {
		t.timer.Stop()
	}
}

// schedule sets the timer for the next thing due, unless it is set for sooner.
func (r *runner) schedule() {
	next := r.giveUpAt()
	if r.ep.phase == connected {
		next = trunk.Earliest(next, r.trunk.NextTimeout(), r.keepAliveAt(), r.retireAt())
	}
	r.wakeBy(next)
}

func (r *runner) wakeBy(at time.Duration) {
	t := &r.timer
	if at == 0 || t.at != 0 && t.at <= at || r.life.ended {
		return
	}
	now := r.now()
	t.at = max(at, now) // or else the timer would seem late
	if t.timer == nil {
		t.timer = time.AfterFunc(at-now, r.onTimer)
	} else {
		t.timer.Reset(at - now)
	}
}

func (r *runner) onTimer() {
	if r.engine.beforeTimer != nil {
		r.engine.beforeTimer()
	}
	r.mu.Lock()
	defer r.unlock()
	now := r.now()
	if r.life.ended || !trunk.IsDue(r.timer.at, now) {
		return
	}
	if late := now - r.timer.at; late > maxLateness {
		r.timer.graceUntil = now + min(late, maxGrace)
	}
	r.timer.at = 0
	if r.ep.phase == connected {
		r.doDueWork(now)
	}
	if trunk.IsDue(r.giveUpAt(), now) || len(r.closers) > 0 {
		r.ep.member.Drain() // what has been waited for may be lying in the queue
	}
	if len(r.closers) > 0 && (r.ep.phase < draining || r.trunk.IsSuspended()) {
		r.checkCloses(now)
	}
	if trunk.IsDue(r.giveUpAt(), now) {
		r.giveUp(now)
	}
	r.schedule()
}

func (r *runner) doDueWork(now time.Duration) {
	r.trunk.Timeout(now)
	if trunk.IsDue(r.keepAliveAt(), now) {
		r.link.Probe()
	}
	if trunk.IsDue(r.retireAt(), now) {
		r.trunk.Retire()
		r.life.idleSince = now
	}
	r.flush()
}

// setIdle records whether the trunk is without streams.
func (r *runner) setIdle(idle bool) {
	if idle == (r.life.idleSince != 0) {
		return
	}
	r.life.idleSince = 0
	if idle {
		r.life.idleSince = r.now()
	}
	if r.listener != nil && r.listener.countIdle(idle) {
		r.trunk.Retire()
	}
}

// retireAt is when an idle trunk has waited long enough for another stream.
func (r *runner) retireAt() time.Duration {
	switch {
	case r.life.idleSince == 0 || r.trunk.IsRetired():
		return 0
	case r.listener == nil:
		return r.life.idleSince + idleLinger
	}
	return r.life.idleSince + idleTimeout
}

// lastHeard is when the device last reported a success.
func (r *runner) lastHeard() time.Duration { return max(r.ep.startedAt, r.trunk.LastHeard()) }

// giveUpAt is the next time at which the runner stops waiting for the peer or the device.
func (r *runner) giveUpAt() (at time.Duration) {
	switch e := r.ep; {
	case r.life.ended || e.phase == handshaking:
	case e.phase == draining:
		at = e.drainBy
	case e.phase >= detached:
		at = r.outageEndsAt()
	case e.phase == awaiting, r.trunk.AwaitsResume():
		at = e.startedAt + openTimeout
	case r.isAwaitingBye():
		at = max(r.life.idleSince, e.startedAt) + byeTimeout
	case !r.wasProved():
		at = e.startedAt + openTimeout
	default:
		at = trunk.Earliest(r.deadAt(), r.lingerEndsAt(), r.hungUpEndsAt())
	}
	if at == 0 {
		return 0
	}
	return max(at, r.timer.graceUntil)
}

// isAwaitingBye reports whether the trunk has nothing left to do but end. One that can recover
// has until the peer's Bye, since the peer may need another link to finish its streams.
func (r *runner) isAwaitingBye() bool {
	return r.trunk.IsSpent() && (r.recovery == nil || r.trunk.PeerSaidBye())
}

// lingerEndsAt is when a trunk that has only closed streams to finish gives up on them, or zero.
func (r *runner) lingerEndsAt() time.Duration {
	if r.trunk.IsSpent() || r.trunk.OnlyClosing() && len(r.closers) == 0 {
		return max(r.trunk.ProgressAt(), r.life.lastClose) + maxLinger
	}
	return 0
}

func (r *runner) giveUp(now time.Duration) {
	silent := func() error {
		return fabric.Failure(syscall.ETIMEDOUT, fmt.Sprintf("no answer from the peer for %v", (now-r.lastHeard()).Round(time.Second)))
	}
	switch e := r.ep; {
	case e.phase == draining:
		r.linkEnded()
	case e.phase >= detached:
		r.giveUpOutage(now)
	case e.phase == awaiting:
		r.abort(errNoOpen)
	case r.trunk.AwaitsResume():
		e.abort(errNoAnswer)
	case r.isAwaitingBye():
		r.finish()
	case !r.wasProved():
		r.abort(errUnproved)
	case trunk.IsDue(r.lingerEndsAt(), now):
		r.abort(silent())
	default:
		e.abort(silent())
	}
}
