package poller

import (
	"runtime"
	"sync"
	"sync/atomic"
	"time"
)

// This file has the two uses of Go's netpoller, which is the part of the runtime
// that waits for sockets. The process has one descriptor for each.

var (
	sharedTurn = sync.OnceValue(newNetpollTurn)
	sharedSeat = sync.OnceValue(newNetpollSeat)
)

// A lazyBell is a bell that is made again at each use, for as long as that fails.
type lazyBell struct {
	mu   sync.Mutex // is held while it is being made
	made atomic.Pointer[bell]
}

// get returns nil if there is still no bell.
func (l *lazyBell) get() *bell {
	if b := l.made.Load(); b != nil {
		return b
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.made.Load() == nil {
		l.made.Store(newBell())
	}
	return l.made.Load()
}

// A netpollTurn lets a goroutine wait until Go has looked at all sockets.
type netpollTurn struct {
	bell lazyBell
	step func(uintptr) bool
}

func newNetpollTurn() *netpollTurn {
	t := new(netpollTurn)
	t.bell.get()
	rung := false // guarded by the descriptor's own lock for readers
	t.step = func(uintptr) bool {
		if rung = !rung; rung {
			t.bell.get().ring()
		}
		return !rung
	}
	return t
}

func (t *netpollTurn) take() {
	if b := t.bell.get(); b == nil || b.RawConn.Read(t.step) != nil {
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
	bell lazyBell
	step func(uintptr) bool

	mu          sync.Mutex // guards the rest
	holder      uint64     // the id of the member whose caller has the seat, or zero
	rungAt      time.Time  // zero unless the bell has been rung for that caller
	shutUntil   time.Time
	woken       bool
	hasDeadline bool
}

// While every processor is busy, Go looks at the netpoller only every 10 ms. So after
// a slow wake-up, the seat is not used for a while.
const (
	slowWake = 5 * time.Millisecond
	shutFor  = time.Second
)

func newNetpollSeat() *netpollSeat {
	s := new(netpollSeat)
	s.bell.get()
	s.step = func(uintptr) bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		return s.woken
	}
	return s
}

// take reports whether a caller of the member with the given id gets the seat. If
// another member's has it, that one is woken and so gives it up.
func (s *netpollSeat) take(id uint64) bool {
	if s.bell.get() == nil {
		return false
	}
	s.mu.Lock()
	holder := s.holder
	got := holder == 0 && time.Until(s.shutUntil) <= 0
	if got {
		s.holder = id
	}
	s.mu.Unlock()
	if holder != 0 && holder != id {
		s.wake(false)
	}
	return got
}

// sleep returns once wake has been called, which take may do too.
func (s *netpollSeat) sleep() { _ = s.bell.get().RawConn.Read(s.step) } // an error is wake's deadline

// wake ends the sleep, through the netpoller or else through the scheduler.
func (s *netpollSeat) wake(throughNetpoller bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.holder == 0 || s.woken {
		return
	}
	if s.woken = true; throughNetpoller {
		s.rungAt = time.Now()
		s.bell.get().ring()
	} else {
		s.hasDeadline = true
		_ = s.bell.get().SetReadDeadline(time.Unix(1, 0)) // fails only for a closed file
	}
}

// leave frees the seat.
func (s *netpollSeat) leave() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.hasDeadline {
		_ = s.bell.get().SetReadDeadline(time.Time{})
	}
	if !s.rungAt.IsZero() && time.Since(s.rungAt) > slowWake {
		s.shutUntil = time.Now().Add(shutFor)
	}
	s.holder, s.rungAt, s.woken, s.hasDeadline = 0, time.Time{}, false, false
}
