package engine

import (
	"container/list"
	"sync"
	"time"

	"github.com/rdmanet/rdmanet/internal/fifo"
)

// A backlog has a limited number of places for connections that Accept has not returned.
// A dial waits for a place, holds it from the answer until it confirms, and then keeps it
// as a connection that is ready.
//
// A dialer that does not confirm in openTimeout loses its place, but not its stream: it
// may have been stopped, and its Close may already have succeeded by the time we look.
type backlog struct {
	size    int
	changed chan struct{} // has a token when Accept should look again

	mu       sync.Mutex // guards the rest, and every ticket
	waiting  list.List  // of *ticket, oldest first
	answered list.List  // likewise
	ready    fifo.Queue[*Conn]
	timer    *time.Timer // set while dials wait for places that may time out
	closed   bool
}

// A waiter is a dial that waits for a place.
type waiter interface {
	// admit says that it has one. No lock is held.
	admit()
}

// A ticket is one dial's claim on the backlog.
type ticket struct {
	dial waiter // set if it has had to wait

	in         *list.List // waiting, answered or nil
	element    *list.Element
	answeredAt time.Time
}

func (t *ticket) moveTo(l *list.List) {
	if t.in != nil {
		t.in.Remove(t.element)
	}
	if t.in, t.element = l, nil; l != nil {
		t.element, t.answeredAt = l.PushBack(t), time.Now()
	}
}

func (b *backlog) hasPlace() bool { return b.ready.Len()+b.answered.Len() < b.size && !b.closed }

// enter reports whether t has a place now. If not, dial waits for one.
func (b *backlog) enter(t *ticket, dial waiter) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.hasPlace() && b.waiting.Len() == 0 {
		t.moveTo(&b.answered)
		return true
	}
	t.dial = dial
	t.moveTo(&b.waiting)
	b.expireLater()
	return false
}

// leave gives up t's place, or its wait. It may be called with a runner's lock held.
func (b *backlog) leave(t *ticket) {
	b.mu.Lock()
	defer b.mu.Unlock()
	t.moveTo(nil)
	if b.hasPlace() && b.waiting.Len() > 0 {
		go b.admitWaiting()
	}
}

// push makes c ready, and reports whether the listener is still open.
func (b *backlog) push(c *Conn) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	c.ticket.moveTo(nil)
	if !b.closed {
		b.ready.Push(c)
		b.signal()
	}
	return !b.closed
}

func (b *backlog) signal() {
	select {
	case b.changed <- struct{}{}:
	default:
	}
}

// pop returns the oldest connection that is ready, or nil. No lock is held.
func (b *backlog) pop() (c *Conn) {
	b.mu.Lock()
	if b.ready.Len() > 0 {
		c = b.ready.Pop()
	}
	if b.ready.Len() > 0 {
		b.signal() // for another call of Accept
	}
	dialsWait := b.waiting.Len() > 0
	b.mu.Unlock()
	if dialsWait {
		b.admitWaiting()
	}
	return c
}

// admitWaiting gives the free places to those who wait. No lock is held.
func (b *backlog) admitWaiting() {
	b.mu.Lock()
	defer b.mu.Unlock()
	for b.hasPlace() && b.waiting.Len() > 0 {
		t := b.waiting.Front().Value.(*ticket)
		t.moveTo(&b.answered)
		b.mu.Unlock()
		t.dial.admit()
		b.mu.Lock()
	}
	b.expireLater()
}

// expireLater sees that the oldest place that is not confirmed times out, if a dial needs it.
func (b *backlog) expireLater() {
	if b.timer != nil || b.closed || b.waiting.Len() == 0 || b.answered.Len() == 0 {
		return
	}
	oldest := b.answered.Front().Value.(*ticket)
	b.timer = time.AfterFunc(time.Until(oldest.answeredAt.Add(openTimeout)), func() {
		b.mu.Lock()
		b.timer = nil
		if oldest.in == &b.answered {
			oldest.moveTo(nil)
		}
		b.mu.Unlock()
		b.admitWaiting()
	})
}

// close ends all admission, and returns the connections that are ready.
func (b *backlog) close() (ready []*Conn) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.closed = true
	if b.timer != nil {
		b.timer.Stop()
	}
	for b.ready.Len() > 0 {
		ready = append(ready, b.ready.Pop())
	}
	return ready
}

// len returns how many connections are ready, or are being dialled.
func (b *backlog) len() int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.ready.Len() + b.answered.Len() + b.waiting.Len()
}
