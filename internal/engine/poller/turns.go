package poller

import (
	"runtime"
	"sync"
	"sync/atomic"
	"time"
)

// Go looks at the program's sockets only when a processor has nothing to run, or
// else every 10 ms. A poller always has something to run, so it must step aside.
const (
	// With one processor, nobody else can look at the sockets.
	netpollEveryAlone = 100 * time.Microsecond

	// With more, another usually does, and stepping aside may move the poller to
	// a thread that has to be woken first.
	netpollEvery = time.Millisecond

	// After 10 ms without a turn, Go's monitor thread takes the processor from a
	// goroutine that is in cgo, and then wakes every 20 µs for a while.
	schedulerEvery = 5 * time.Millisecond
)

// A turnTaker gives the rest of the program its turns while a poller spins. It is
// safe for concurrent use.
type turnTaker struct {
	epoch    time.Time
	netpoll  *netpollTurn
	taking   sync.Mutex   // is held during a wait for netpoll
	override func()       // Options.Yield
	lastTurn atomic.Int64 // as a time of now
	alone    atomic.Bool  // GOMAXPROCS was 1 at the last turn
}

func (t *turnTaker) init(opts Options) {
	t.epoch, t.override = time.Now(), opts.Yield
	t.netpoll = sharedTurn()
	t.tookTurn()
}

// now is a monotonic clock. It starts above zero.
func (t *turnTaker) now() time.Duration { return time.Since(t.epoch) + 1 }

// restart notes that the poller has been asleep, which was a turn for the rest.
// It returns the time.
func (t *turnTaker) restart() time.Duration {
	now := t.now()
	t.lastTurn.Store(int64(now))
	return now
}

func (t *turnTaker) tookTurn() {
	t.restart()
	t.alone.Store(runtime.GOMAXPROCS(0) == 1) // which follows a container's CPU quota
}

// netpollDue reports whether it is time for Go to look at the program's sockets.
func (t *turnTaker) netpollDue(now time.Duration) bool {
	since := now - time.Duration(t.lastTurn.Load())
	return t.override == nil && (since > netpollEvery || since > netpollEveryAlone && t.alone.Load())
}

// awaitNetpoll returns once Go has looked at the sockets. Those who call it together share
// one look. Otherwise the first could go back to spinning, and keep the second waiting.
func (t *turnTaker) awaitNetpoll() {
	t.taking.Lock()
	defer t.taking.Unlock()
	if t.netpollDue(t.now()) {
		t.netpoll.take()
		t.tookTurn()
	}
}

// yield lets the runnable goroutines run, and now and then the netpoller too.
func (t *turnTaker) yield(now time.Duration) {
	switch {
	case t.override != nil:
		t.override()
	case t.netpollDue(now):
		t.awaitNetpoll()
	default:
		runtime.Gosched()
	}
}

// yieldIfDue is yield for a caller that spins for itself. It keeps the processor
// if it can, since each runtime.Gosched wakes another thread.
func (t *turnTaker) yieldIfDue(now time.Duration) {
	switch since := now - time.Duration(t.lastTurn.Load()); {
	case t.override != nil:
		t.override()
	case since <= netpollEveryAlone:
	case t.alone.Load():
		t.awaitNetpoll()
	case since > schedulerEvery:
		runtime.Gosched()
		t.tookTurn()
	}
}
