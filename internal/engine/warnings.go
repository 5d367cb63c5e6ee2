package engine

import (
	"sync"

	"go.uber.org/zap"
)

// warnings logs for callers that hold a trunk's lock, since a logger may block. All the
// streams of a trunk can fail at once, so one goroutine does it for them. The zero value is ready.
type warnings struct {
	mu      sync.Mutex // guards the rest
	due     []func()
	running bool
}

// maxWarnings bounds what a peer can queue by resetting streams while the logger is blocked.
const maxWarnings = 1 << 16

// add has message logged as a warning, with the result of fields.
func (w *warnings) add(logger *zap.Logger, message string, fields func() []zap.Field) {
	if !logger.Core().Enabled(zap.WarnLevel) {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.due) < maxWarnings {
		w.due = append(w.due, func() { logger.Warn(message, fields()...) })
	}
	if !w.running {
		w.running = true
		go w.run()
	}
}

func (w *warnings) run() {
	for more := true; more; {
		w.mu.Lock()
		due := w.due
		more = len(due) > 0
		w.due, w.running = nil, more
		w.mu.Unlock()
		for _, log := range due {
			log()
		}
	}
}
