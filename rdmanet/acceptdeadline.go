package rdmanet

import (
	"net"
	"os"
	"sync"
	"time"

	"github.com/rdmanet/rdmanet/internal/deadline"
)

// A deadlineListener is what every listener of this package's networks is.
type deadlineListener interface {
	net.Listener
	SetDeadline(time.Time) error
}

// An acceptDeadline is a listener's deadline, in a form that Accept can select on.
type acceptDeadline struct {
	mu       sync.Mutex // guards the rest
	deadline deadline.Deadline
	passed   chan struct{} // closed when the deadline passes, and replaced when it is next set
	closed   bool          // the listener is closed
}

func newAcceptDeadline() *acceptDeadline {
	d := &acceptDeadline{passed: make(chan struct{})}
	d.deadline.Init(&d.mu, func() { close(d.passed) })
	return d
}

func (d *acceptDeadline) set(t time.Time) error {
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

// begin is called at the start of Accept. It returns the channel that ends the wait, or
// the reason why Accept must fail even if a connection is ready.
func (d *acceptDeadline) begin() (passed <-chan struct{}, err error) {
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

func (d *acceptDeadline) close() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.closed = true
	d.deadline.Stop()
}
