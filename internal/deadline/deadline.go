// Package deadline keeps a deadline that is moved far more often than it passes,
// as those of a net.Conn are.
package deadline

import (
	"sync"
	"time"
)

// A Deadline is a time at which waits end. Its methods are called with the lock
// that was given to New. Passed and Stop take a nil Deadline for one that is not set.
//
// Only a deadline that comes before the timer's own time touches the timer. A
// timer that fires too early just sets itself again.
type Deadline struct {
	mu     *sync.Mutex
	onPass func()

	at      time.Time // zero if there is no deadline, or it has passed
	passed  bool
	timer   *time.Timer
	timerAt time.Time // zero if the timer is not running
}

// New returns a Deadline that is not set. onPass is called with mu held.
func New(mu *sync.Mutex, onPass func()) *Deadline { return &Deadline{mu: mu, onPass: onPass} }

// Passed reports whether the deadline has passed.
func (d *Deadline) Passed() bool { return d != nil && d.passed }

// Set moves the deadline to t. The zero time means that there is none.
func (d *Deadline) Set(t time.Time) {
	d.at, d.passed = time.Time{}, false
	if !t.IsZero() {
		d.update(t)
	}
}

// SetBy is Set, unless the deadline is still to come and is earlier than t.
func (d *Deadline) SetBy(t time.Time) {
	if d.at.IsZero() || t.Before(d.at) {
		d.Set(t)
	}
}

// Stop clears the deadline and stops the timer, which would keep d's owner from
// the garbage collector.
func (d *Deadline) Stop() {
	if d == nil {
		return
	}
	d.at, d.passed, d.timerAt = time.Time{}, false, time.Time{}
	if d.timer != nil {
		d.timer.Stop()
	}
}

// update makes the deadline t pass, now or later.
func (d *Deadline) update(t time.Time) {
	now := time.Now()
	left := t.Sub(now)
	if left <= 0 {
		d.at, d.passed = time.Time{}, true
		d.onPass()
		return
	}
	d.at = now.Add(left) // on the monotonic clock, even if t is not
	if !d.timerAt.IsZero() && !d.at.Before(d.timerAt) {
		return
	}
	if d.timerAt = d.at; d.timer == nil {
		d.timer = time.AfterFunc(left, d.fire)
	} else {
		d.timer.Reset(left)
	}
}

func (d *Deadline) fire() {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.timerAt = (time.Time{}); !d.at.IsZero() {
		d.update(d.at)
	}
}
