package poller

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rdmanet/rdmanet/internal/transport/fabric"
)

// A testQueue interrupts as a device does: once, and only for a completion that
// comes after it was armed.
type testQueue struct {
	fabric.ConsumerSlot
	polls, arms atomic.Int32

	mu      sync.Mutex // guards the rest
	entries []fabric.Completion
	armed   bool
}

func (q *testQueue) push(ids ...uint64) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, id := range ids {
		q.entries = append(q.entries, fabric.Completion{ID: id})
	}
	if q.armed {
		q.armed = false
		go q.NotifyConsumer()
	}
}

// plant adds completions as if they had come just before the queue was armed.
func (q *testQueue) plant(id uint64, n int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for range n {
		q.entries = append(q.entries, fabric.Completion{ID: id})
	}
}

func (q *testQueue) Poll(p *fabric.Poll) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.polls.Add(1); p.Arm {
		q.armed = true
		q.arms.Add(1)
	}
	n := copy(p.Done[:cap(p.Done)], q.entries)
	p.Done, q.entries = p.Done[:n], q.entries[n:]
}

// A testConn counts its completions.
type testConn struct {
	*Member
	mu         sync.Mutex
	arrived    Cond
	spins      Backoff
	got, parks int
}

func (c *testConn) Flush() {}

func (c *testConn) Complete(done []fabric.Completion, _ time.Duration) {
	c.got += len(done)
	c.arrived.Wake()
}

func (c *testConn) count() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.got
}

// await waits until c has had n completions.
func (c *testConn) await(n int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.got < n {
		if c.Wait(context.Background(), &c.arrived, &c.spins) {
			c.parks++
		}
	}
}

// pollStep is the virtual time between two polls of a spin.
const pollStep = time.Microsecond

// inBubble runs test in virtual time, with a queue whose poller is armed and idle
// whenever join returns.
func inBubble(t *testing.T, test func(q *testQueue, join func(spin time.Duration) *testConn)) {
	synctest.Test(t, func(*testing.T) {
		q := new(testQueue)
		p := Of(q, Options{Yield: func() { time.Sleep(pollStep) }})
		test(q, func(spin time.Duration) *testConn {
			c := new(testConn)
			c.Member = p.Join(MemberConfig{Lock: &c.mu, Handler: c, Depth: 4 * pollBatch, Spin: spin})
			time.Sleep(2 * longSpin)
			return c
		})
		time.Sleep(time.Second)
	})
}

func TestCompletionOfAMemberThatLeftReachesNobody(t *testing.T) {
	inBubble(t, func(q *testQueue, join func(time.Duration) *testConn) {
		old := join(0)
		old.Leave()
		heir := join(0)
		if indexOf(heir.Tag()) != indexOf(old.Tag()) {
			t.Error("the index was not used again")
		}
		q.push(old.Tag(), heir.Tag()|7, old.Tag())
		time.Sleep(time.Second)
		if old.count() != 0 || heir.count() != 1 {
			t.Errorf("the old member got %d completions and the new one %d, want 0 and 1", old.count(), heir.count())
		}
	})
}

func TestBusyQueueIsNeverArmed(t *testing.T) {
	inBubble(t, func(q *testQueue, join func(time.Duration) *testConn) {
		const rounds = 200
		var callers sync.WaitGroup
		var tags []uint64
		for range 8 {
			c := join(0)
			tags = append(tags, c.Tag())
			callers.Go(func() { c.await(rounds) })
		}
		time.Sleep(2 * longSpin)
		before := q.arms.Load()
		for range rounds {
			q.push(tags...)
			time.Sleep(shortSpin / 5)
		}
		if callers.Wait(); q.arms.Load() != before {
			t.Errorf("armed %d times", q.arms.Load()-before)
		}
	})
}

func TestIdlePollerDoesNothing(t *testing.T) {
	inBubble(t, func(q *testQueue, join func(time.Duration) *testConn) {
		c := join(0)
		time.AfterFunc(shortSpin/2, func() { q.push(c.Tag()) })
		c.await(1)
		time.Sleep(3 * Tick)
		before := q.polls.Load()
		if time.Sleep(time.Hour); q.polls.Load() != before || c.poller.watchdog.running.Load() {
			t.Errorf("it polled %d times, or its timer runs", q.polls.Load()-before)
		}
		q.push(c.Tag()) // nobody waits for this one
		if synctest.Wait(); c.count() != 2 {
			t.Error("the queue was not armed")
		}
	})
}

func TestLoneCallerPollsForItself(t *testing.T) {
	inBubble(t, func(q *testQueue, join func(time.Duration) *testConn) {
		c := join(0)
		var before int32
		for i := range 100 {
			if i == 1 {
				before = q.arms.Load()
			}
			time.AfterFunc(5*pollStep/2, func() { q.push(c.Tag()) })
			c.await(i + 1)
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		if parks := c.parks; parks != 0 || q.arms.Load() != before {
			t.Errorf("it slept %d times, and the queue was armed %d times", parks, q.arms.Load()-before)
		}
	})
}

func TestEveryCallerGetsTheSpinThatItHasSet(t *testing.T) {
	inBubble(t, func(q *testQueue, join func(time.Duration) *testConn) {
		conns := []*testConn{join(time.Millisecond), join(time.Millisecond), join(time.Millisecond)}
		var callers sync.WaitGroup
		for i, c := range conns {
			time.AfterFunc(time.Duration(i+1)*3*longSpin, func() { q.push(c.Tag()) })
			callers.Go(func() { c.await(1) })
		}
		callers.Wait()
		for i, c := range conns {
			if c.parks > 0 {
				t.Errorf("caller %d has slept", i)
			}
		}
	})
}

func TestSpinningStopsWhileItFails(t *testing.T) {
	inBubble(t, func(q *testQueue, join func(time.Duration) *testConn) {
		const waits = 2000
		c := join(0)
		for i := range waits {
			time.AfterFunc(10*shortSpin, func() { q.push(c.Tag()) })
			c.await(i + 1)
		}
		// A wait without a spin polls twice, and one with a spin some hundred times.
		if polls := q.polls.Load(); polls > 4*waits {
			t.Errorf("%d polls for %d waits", polls, waits)
		}
	})
}

func TestNobodySpinsForAMemberThatForbidsIt(t *testing.T) {
	inBubble(t, func(q *testQueue, join func(time.Duration) *testConn) {
		c := join(-1)
		before := q.polls.Load()
		time.AfterFunc(shortSpin/2, func() { q.push(c.Tag()) })
		c.await(1)
		if time.Sleep(time.Second); q.polls.Load()-before > 2 {
			t.Errorf("%d polls for one completion", q.polls.Load()-before)
		}
	})
}

func TestBacklogBehindAnInterruptIsDelivered(t *testing.T) {
	inBubble(t, func(q *testQueue, join func(time.Duration) *testConn) {
		c := join(-1)
		q.plant(c.Tag(), 3*pollBatch)
		q.push(c.Tag())
		if time.Sleep(shortSpin); c.count() != 3*pollBatch+1 {
			t.Errorf("%d completions were delivered", c.count())
		}
	})
}

func TestDrainDeliversAllThatHasArrived(t *testing.T) {
	inBubble(t, func(q *testQueue, join func(time.Duration) *testConn) {
		c := join(0)
		q.plant(c.Tag(), 3*pollBatch)
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.Drain(); c.got != 3*pollBatch {
			t.Errorf("%d completions were delivered", c.got)
		}
	})
}

// A crowd is a member with many callers. Each completion ends the wait of the one that its ID names.
type crowd struct {
	mu    sync.Mutex
	conds []Cond
}

func (c *crowd) Flush() {}

func (c *crowd) Complete(done []fabric.Completion, _ time.Duration) {
	for _, d := range done {
		c.conds[d.ID&(1<<OwnBits-1)].Wake()
	}
}

func TestCallersThatPollAgainStarveNobody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const callers, rounds = 10 * wakeBatch, 5
		q, c := new(testQueue), &crowd{conds: make([]Cond, callers)}
		m := Of(q, Options{Yield: func() { time.Sleep(pollStep) }}).Join(MemberConfig{Lock: &c.mu, Handler: c, Spin: -1})
		var all sync.WaitGroup
		var turns int // of all callers; c.mu guards it
		for i := range callers {
			all.Go(func() {
				c.mu.Lock()
				defer c.mu.Unlock()
				m.Wait(t.Context(), &c.conds[i], nil)
				for range rounds {
					m.Poll()
					turns++
					before := turns
					q.push(m.Tag() | uint64(i))
					m.Wait(t.Context(), &c.conds[i], nil)
					// Each of the others is ahead of it once, and those of its own batch may be again.
					if turns-before > 2*callers {
						t.Errorf("caller %d has waited for %d turns of %d others", i, turns-before, callers)
					}
				}
			})
		}
		synctest.Wait()
		c.mu.Lock()
		for i := range c.conds {
			c.conds[i].Wake()
		}
		c.mu.Unlock()
		all.Wait()
		time.Sleep(time.Second)
	})
}

func TestASlowHoldIsNotSoonRepeated(t *testing.T) {
	var q wakeQueue
	holds := func(at, lasting time.Duration) bool {
		c := Cond{sleeping: 1}
		q.hold(at)
		q.add(&c)
		held := c.queued
		if q.release(at + lasting); c.queued {
			t.Fatal("a caller is still asleep")
		}
		q.noteRunning()
		return held
	}
	const start = time.Second
	if !holds(start, slowWake/2) || !holds(start+slowWake, 2*slowWake) {
		t.Error("a hold does nothing, although none has been slow")
	}
	if holds(start+10*slowWake, slowWake/2) || !holds(2*start, slowWake/2) {
		t.Error("holds should pause for a while after a slow one, and then go on")
	}
}

func TestContextEndsASpinAndASleep(t *testing.T) {
	for _, spin := range []time.Duration{-1, 0, time.Hour} {
		inBubble(t, func(_ *testQueue, join func(time.Duration) *testConn) {
			c, start := join(spin), time.Now()
			ctx, cancel := context.WithTimeout(context.Background(), time.Millisecond)
			defer cancel()
			c.mu.Lock()
			defer c.mu.Unlock()
			c.Wait(ctx, &c.arrived, &c.spins)
			if took, waiters := time.Since(start), c.poller.waiters.Load(); took > time.Millisecond+pollStep || waiters != 0 {
				t.Errorf("with Spin %v, it took %v and left %d waiters", spin, took, waiters)
			}
		})
	}
}
