package poller

import (
	"sync"
	"sync/atomic"
	"time"
)

// Tick is the time between two looks of the watchdog. A queue that its callers have left is
// armed within two of these.
const Tick = time.Millisecond

// A watchdog calls onTick again and again, until that returns false.
type watchdog struct {
	onTick  func() bool
	running atomic.Bool

	mu    sync.Mutex // guards timer
	timer *time.Timer
}

// start makes sure that onTick will be called.
func (w *watchdog) start() {
	if w.running.Load() || w.running.Swap(true) { // a load is much cheaper than a swap
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.timer == nil {
		w.timer = time.AfterFunc(Tick, w.tick)
	} else {
		w.timer.Reset(Tick)
	}
}

func (w *watchdog) tick() {
	w.running.Store(false) // first, so that a start during onTick is not lost
	if w.onTick() {
		w.start()
	}
}
