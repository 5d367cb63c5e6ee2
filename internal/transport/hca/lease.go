package hca

import (
	"net/netip"
	"sync"
	"time"

	"github.com/rdmanet/rdmanet/internal/os/ibverbs"
)

// lingerTime is how long a device stays open after its last endpoint. Opening it
// takes several commands to a NIC's firmware, which a program that makes one
// connection at a time should not pay for each. Tests change it, under leases.mu.
var lingerTime = 2 * time.Second

// leases has an entry for each device that is open, opening or closing.
var leases = struct {
	mu        sync.Mutex // guards byContext, and part of every lease; never held during a call to a device
	byContext map[*ibverbs.Context]*lease
}{byContext: map[*ibverbs.Context]*lease{}}

// A lease decides how long a device stays open.
type lease struct {
	context *ibverbs.Context
	closed  chan struct{} // closed once the lease has left leases

	opening sync.Once // sets the next three fields
	device  *device
	err     error

	// letGo closes the context if we have opened it. Otherwise it destroys the ID that
	// keeps librdmacm from closing it, and is nil if no such ID could be made.
	letGo func()

	// leases.mu guards the rest.
	standsAlone bool // the device is open and has letGo, so a user needs no ID on it
	users       int
	noLinger    bool        // the device has failed or is being removed
	idleSince   time.Time   // when users last fell to zero
	timer       *time.Timer // runs closeIfIdle; nil if that is not due
	closing     bool
}

// acquireDevice returns the device of c, for a caller that holds an ID on it
// until it has called the release of the device's lease. local is that ID's address.
func acquireDevice(c *ibverbs.Context, local netip.Addr) (*device, error) {
	if c == nil {
		return nil, ibverbs.ErrRemoved
	}
	l, ok := joinLease(c)
	for !ok {
		<-l.closed
		l, ok = joinLease(c)
	}
	l.opening.Do(func() {
		if holder, ok := c.Hold(local); ok {
			l.letGo = holder.Destroy
		}
		l.open()
	})
	return l.result()
}

// result returns the device to a new user, or releases l if that could not be opened.
func (l *lease) result() (*device, error) {
	if l.err != nil {
		l.release()
	}
	return l.device, l.err
}

// joinLease counts a new user of c's lease, unless that is closing.
func joinLease(c *ibverbs.Context) (l *lease, ok bool) {
	leases.mu.Lock()
	defer leases.mu.Unlock()
	if l = leases.byContext[c]; l == nil {
		l = &lease{context: c, closed: make(chan struct{})}
		leases.byContext[c] = l
	}
	if !l.closing {
		l.users++
	}
	return l, !l.closing
}

func (l *lease) open() {
	if l.device, l.err = openDevice(l); l.err != nil || l.letGo == nil {
		return
	}
	leases.mu.Lock()
	l.standsAlone = true
	leases.mu.Unlock()
	go func() {
		select {
		case <-l.context.Removed():
			l.device.fail(ibverbs.ErrRemoved)
		case <-l.closed:
		}
	}()
}

// release undoes acquireDevice.
func (l *lease) release() {
	leases.mu.Lock()
	l.users--
	// Unless it stands alone the device must close now, while the caller's ID exists.
	closeNow := (l.noLinger || !l.standsAlone) && l.beginClosing()
	if l.users == 0 && !closeNow {
		l.idleSince = time.Now()
		if l.timer == nil {
			l.timer = time.AfterFunc(lingerTime, l.closeIfIdle)
		}
	}
	leases.mu.Unlock()
	if closeNow {
		l.close()
	}
}

// closeIfIdle closes the device if it has had no user for lingerTime.
func (l *lease) closeIfIdle() {
	leases.mu.Lock()
	l.timer = nil
	left := lingerTime - time.Since(l.idleSince)
	if left > 0 && l.users == 0 && !l.closing {
		l.timer = time.AfterFunc(left, l.closeIfIdle)
	}
	closeNow := left <= 0 && l.beginClosing()
	leases.mu.Unlock()
	if closeNow {
		l.close()
	}
}

// stopLingering makes the device close as soon as it has no user.
func (l *lease) stopLingering() {
	leases.mu.Lock()
	l.noLinger = true
	closeNow := l.beginClosing()
	leases.mu.Unlock()
	if closeNow {
		l.close()
	}
}

// beginClosing reports whether the device has no user and it falls to the caller
// to close it. leases.mu is held.
func (l *lease) beginClosing() bool {
	if l.users > 0 || l.closing {
		return false
	}
	l.closing = true
	if l.timer != nil {
		l.timer.Stop()
	}
	return true
}

func (l *lease) close() {
	if l.device != nil {
		l.device.close()
	}
	if l.letGo != nil {
		l.letGo()
	}
	leases.mu.Lock()
	delete(leases.byContext, l.context)
	leases.mu.Unlock()
	close(l.closed)
}
