package deadline

import (
	"net"
	"os"
	"sync"
	"time"
)

// An Accept is a listener's deadline, in a form that Accept can select on.
type Accept struct {
	mu       sync.Mutex // guards the rest
	deadline Deadline
	passed   chan struct{} // closed when the deadline passes, and replaced when it is next set
	closed   bool          // the listener is closed
}

// NewAccept returns an Accept with no deadline set.
func NewAccept() *Accept {
	d := &Accept{passed: make(chan struct{})}
	d.deadline.Init(&d.mu, func() { close(d.passed) })
	return d
}

// Set moves the deadline to t, or fails if the listener is closed.
func (d *Accept) Set(t time.Time) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.closed {
		return net.ErrClosed
	}
	if d.deadline.Passed() {
		d.passed = make(chan struct{})
	}
	d.deadline.Set(t)
	return nil
}

// Begin is called at the start of Accept. It returns the channel that ends the wait, or
// the reason why Accept must fail even if a connection is ready.
func (d *Accept) Begin() (passed <-chan struct{}, err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	switch {
	case d.closed:
		return nil, net.ErrClosed
	case d.deadline.Passed():
		return nil, os.ErrDeadlineExceeded
	}
	return d.passed, nil
}

// Close records that the listener is closed, and stops the timer.
func (d *Accept) Close() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.closed = true
	d.deadline.Stop()
}
