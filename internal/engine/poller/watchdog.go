package poller

import (
	"sync"
	"sync/atomic"
	"time"
)

// Each tick wakes a thread, which disturbs a spinning caller. So the ticks slow
// down for as long as they find that callers are polling.
const (
	firstTick = time.Millisecond

	// SlowestTick is the longest time between two ticks. A queue that its callers
	// have left is armed within two of these.
	SlowestTick = 8 * time.Millisecond
)

// A watchdog calls onTick again and again, until that returns false.
type watchdog struct {
	onTick  func() bool
	running atomic.Bool

	mu    sync.Mutex // guards the rest
	timer *time.Timer
	pause time.Duration
}

// start makes sure that onTick will be called.
func (w *watchdog) start() {
	if !w.running.Load() {
		w.schedule(false)
	}
}

func (w *watchdog) tick() {
	w.running.Store(false) // first, so that a start during onTick is not lost
	if w.onTick() {
		w.schedule(true)
	}
}

func (w *watchdog) schedule(slower bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.running.Swap(true) {
		return
	}
	if w.pause = min(2*w.pause, SlowestTick); !slower {
		w.pause = firstTick
	}
	if w.timer == nil {
		w.timer = time.AfterFunc(w.pause, w.tick)
	} else {
		w.timer.Reset(w.pause)
	}
}
