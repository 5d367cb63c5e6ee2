package deadline

import (
	"sync"
	"time"
)

// runningSteps is how many waits in a row make up that of a RunningTimer.
const runningSteps = 10

// A RunningTimer counts only the time in which this process runs. It waits in
// steps, so that a stop of the process, however long, uses up only one of them.
type RunningTimer struct {
	step time.Duration
	f    func()

	mu    sync.Mutex // guards the rest
	timer *time.Timer
	left  int // steps; zero once it has fired or been stopped
}

// AfterRunning calls f in its own goroutine once this process has run for d. It is
// for a timeout that blames a peer.
func AfterRunning(d time.Duration, f func()) *RunningTimer {
	t := &RunningTimer{step: d / runningSteps, f: f, left: runningSteps}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.timer = time.AfterFunc(t.step, t.endStep)
	return t
}

func (t *RunningTimer) endStep() {
	t.mu.Lock()
	last := t.left == 1
	if t.left = max(t.left-1, 0); t.left > 0 {
		t.timer.Reset(t.step)
	}
	t.mu.Unlock()
	if last {
		t.f()
	}
}

// Stop prevents the call of f, unless that is already due.
func (t *RunningTimer) Stop() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.left = 0
	t.timer.Stop()
}
