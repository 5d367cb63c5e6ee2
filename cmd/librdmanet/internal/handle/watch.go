package handle

import (
	"sync"
	"sync/atomic"

	"github.com/rdmanet/rdmanet/internal/engine"
)

// A watch passes a handle's readiness on to the program's event loop, through a
// descriptor or through callbacks, and to calls of Wait. While a direction that is of
// interest is not ready, one goroutine waits for it.
type watch struct {
	source source
	queue  *callbackQueue
	inUse  atomic.Bool // the program has asked for a descriptor or a callback

	mu        sync.Mutex // guards the rest, and is taken before the source's locks
	fd        *descriptor
	callbacks [engine.Directions][]func()
	waits     [engine.Directions]chan struct{} // nil, or what whenReady has returned
	awaited   [engine.Directions]bool          // by a goroutine, which will call update
	closed    bool
}

func (w *watch) init(source source, queue *callbackQueue) { w.source, w.queue = source, queue }

func (w *watch) descriptor() (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.closed {
		return 0, errClosed
	}
	if w.fd == nil {
		fd, err := newDescriptor()
		if err != nil {
			return 0, err
		}
		w.fd = fd
		w.inUse.Store(true)
		w.update(engine.Reading)
		w.update(engine.Writing)
	}
	return w.fd.number(), nil
}

func (w *watch) notify(d engine.Direction, f func()) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.closed {
		return errClosed
	}
	w.callbacks[d] = append(w.callbacks[d], f)
	w.inUse.Store(true)
	w.update(d)
	return nil
}

// whenReady returns a channel that is closed once d is ready or the handle is closed.
// Callers share it, so those that give up leave nothing behind.
func (w *watch) whenReady(d engine.Direction) <-chan struct{} {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.waits[d] == nil {
		w.waits[d] = make(chan struct{})
	}
	ready := w.waits[d]
	w.update(d)
	return ready
}

// used is called after each read, write or accept. exhausted says that the call got less
// than it asked for. An edge-triggered loop then waits for the next edge, so there must
// be one even if the source has become ready again since.
func (w *watch) used(d engine.Direction, exhausted bool) {
	if !w.inUse.Load() {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.fd == nil {
		return
	}
	if exhausted {
		w.fd.set(d, false)
	}
	w.update(d)
}

// update tells the program whether d is ready, and if not, sees that it is awaited.
func (w *watch) update(d engine.Direction) {
	if w.fd == nil && len(w.callbacks[d]) == 0 && w.waits[d] == nil {
		return
	}
	ready := w.closed || w.source.Ready(d)
	if w.fd != nil {
		w.fd.set(d, ready)
	}
	if ready {
		w.fire(d)
	} else if !w.awaited[d] {
		w.awaited[d] = true
		go w.await(d)
	}
}

func (w *watch) await(d engine.Direction) {
	w.source.Await(d)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.awaited[d] = false
	w.update(d)
}

func (w *watch) fire(d engine.Direction) {
	if len(w.callbacks[d]) > 0 {
		w.queue.add(w.callbacks[d])
		w.callbacks[d] = nil
	}
	if w.waits[d] != nil {
		close(w.waits[d])
		w.waits[d] = nil
	}
}

// close closes the descriptor, and fires the callbacks that are left.
func (w *watch) close() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.closed = true
	if w.fd != nil {
		w.fd.close()
		w.fd = nil
	}
	w.fire(engine.Reading)
	w.fire(engine.Writing)
}

// A callbackQueue runs callbacks one at a time, and with no lock held. A call into C
// occupies a thread, so a goroutine for each could start a thread for each.
type callbackQueue struct {
	mu      sync.Mutex // guards the rest
	due     []func()
	running bool
}

func (q *callbackQueue) add(callbacks []func()) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.due = append(q.due, callbacks...); !q.running {
		q.running = true
		go q.run()
	}
}

func (q *callbackQueue) run() {
	for {
		q.mu.Lock()
		due := q.due
		q.due, q.running = nil, len(due) > 0
		q.mu.Unlock()
		if len(due) == 0 {
			return
		}
		for _, f := range due {
			f()
		}
	}
}
