package poller

import (
	"runtime"
	"sync"
	"time"
)

// This file has the two uses of Go's netpoller, which is the part of the runtime
// that waits for sockets. The process has one descriptor for each.

var (
	sharedTurn = sync.OnceValue(newNetpollTurn)
	sharedSeat = sync.OnceValue(newNetpollSeat)
)

// A netpollTurn lets a goroutine wait until Go has looked at all sockets.
type netpollTurn struct {
	bell *bell
	step func(uintptr) bool
}

func newNetpollTurn() *netpollTurn {
	t := &netpollTurn{bell: newBell()}
	rung := false // guarded by the descriptor's own lock for readers
	t.step = func(uintptr) bool {
		if rung = !rung; rung {
			t.bell.ring()
		}
		return !rung
	}
	return t
}

func (t *netpollTurn) take() {
	if t.bell == nil || t.bell.RawConn.Read(t.step) != nil {
		runtime.Gosched()
	}
}

// A netpollSeat lets one caller sleep in the netpoller, as a reader of a socket does.
//
// When a goroutine wakes another, Go also wakes an idle thread in case there is work
// for both. If the first goroutine is about to sleep there is not, and that thread
// doubles the time of a round trip. A goroutine that the netpoller wakes costs no
// thread. So the seat goes to a connection that is the only one in use for now.
type netpollSeat struct {
	bell *bell
	step func(uintptr) bool

	mu          sync.Mutex // guards the rest
	taken       bool
	woken       bool
	hasDeadline bool
}

func newNetpollSeat() *netpollSeat {
	s := &netpollSeat{bell: newBell()}
	s.step = func(uintptr) bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		return s.woken
	}
	return s
}

// take reports whether the caller gets the seat. If another has it, that one is woken
// and so gives it up.
func (s *netpollSeat) take() bool {
	if s.bell == nil {
		return false
	}
	s.mu.Lock()
	taken := s.taken
	s.taken = true
	s.mu.Unlock()
	if taken {
		s.wake(false)
	}
	return !taken
}

// sleep returns once wake has been called.
func (s *netpollSeat) sleep() { _ = s.bell.RawConn.Read(s.step) } // an error is wake's deadline

// wake ends the sleep, through the netpoller or else through the scheduler.
func (s *netpollSeat) wake(throughNetpoller bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.taken || s.woken {
		return
	}
	if s.woken = true; throughNetpoller {
		s.bell.ring()
	} else {
		s.hasDeadline = true
		_ = s.bell.SetReadDeadline(time.Unix(1, 0)) // fails only for a closed file
	}
}

// leave frees the seat.
func (s *netpollSeat) leave() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.hasDeadline {
		_ = s.bell.SetReadDeadline(time.Time{})
	}
	s.taken, s.woken, s.hasDeadline = false, false, false
}
