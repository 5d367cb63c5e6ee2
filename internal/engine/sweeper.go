package engine

import (
	"sync"
	"time"
)

// sweepEvery is the time between a call of add and the sweep that follows.
const sweepEvery = time.Millisecond

// A sweeper does the work that no caller and no completion brings about, for all of
// an engine's connections on one goroutine. That runs only while the list has
// entries. The zero value is ready.
type sweeper struct {
	beforeRun func() // only tests set it, to stand for a process that is stopped

	mu        sync.Mutex // guards the rest; taken after a connection's
	list      []sweepable
	spare     []sweepable // the last sweep's list, for reuse
	timer     *time.Timer
	scheduled bool // a sweep is coming, or is under way
}

type sweepable interface{ sweep() }

// add has the next sweep call s.sweep, once.
func (w *sweeper) add(s sweepable) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.list = append(w.list, s); !w.scheduled {
		w.schedule()
	}
}

func (w *sweeper) schedule() {
	if w.scheduled = true; w.timer == nil {
		w.timer = time.AfterFunc(sweepEvery, w.run)
	} else {
		w.timer.Reset(sweepEvery)
	}
}

func (w *sweeper) run() {
	if w.beforeRun != nil {
		w.beforeRun()
	}
	w.mu.Lock()
	list := w.list
	w.list, w.spare = w.spare, nil
	w.mu.Unlock()

	for _, s := range list {
		s.sweep()
	}
	clear(list)

	w.mu.Lock()
	defer w.mu.Unlock()
	if w.spare, w.scheduled = list[:0], false; len(w.list) > 0 {
		w.schedule()
	}
}
