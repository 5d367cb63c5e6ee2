package poller

import (
	"sync/atomic"
	"testing"
	"time"
)

// A testCore is a core on which each yield lets another thread run for a set time.
type testCore struct {
	queue  *testQueue
	conn   *testConn
	turn   atomic.Int64 // that time
	yields atomic.Int32
}

// onCore runs test in virtual time, with one connection of the given Spin.
func onCore(t *testing.T, spin, turn time.Duration, test func(*testCore)) {
	inBubble(t, func(q *testQueue, join func(time.Duration) *testConn) {
		core := &testCore{queue: q, conn: join(spin)}
		core.turn.Store(int64(turn))
		core.conn.poller.schedYield = func() {
			core.yields.Add(1)
			time.Sleep(time.Duration(core.turn.Load()))
		}
		test(core)
	})
}

// A cost is what the poller has done during a load.
type cost struct{ arms, yields int32 }

// load lets a pair of completions arrive after every gap. The second comes so soon that
// a spin finds it before its first yield, and is thus worth trying.
func (c *testCore) load(gap, length time.Duration) cost {
	return c.loadPairs(gap, time.Microsecond, length)
}

// loadPairs is load with a given time between the two completions of a pair.
func (c *testCore) loadPairs(gap, between, length time.Duration) cost {
	arms, yields := c.queue.arms.Load(), c.yields.Load()
	for start := time.Now(); time.Since(start) < length; {
		for _, wait := range []time.Duration{gap, between} {
			time.Sleep(wait)
			c.queue.push(c.conn.Tag())
		}
	}
	return cost{c.queue.arms.Load() - arms, c.yields.Load() - yields}
}

// longGap is too long for a plain spin, and short enough to make the queue busy.
const longGap = 2 * longSpin

func TestLoopYieldsAContendedCoreInsteadOfSleeping(t *testing.T) {
	onCore(t, 0, 100*time.Microsecond, func(core *testCore) {
		core.load(longGap, 4*period)
		if got := core.load(longGap, 2*contendedFor); got.arms != 0 || got.yields == 0 {
			t.Errorf("under contention: %+v, want yields and no arms", got)
		}

		time.Sleep(2 * contendedSpin)
		polls := core.queue.polls.Load()
		if time.Sleep(time.Second); core.queue.polls.Load() != polls {
			t.Error("the loop polls on after the completions have stopped")
		}
	})
}

func TestLoopSleepsAgainOnceTheCoreIsFree(t *testing.T) {
	onCore(t, 0, 100*time.Microsecond, func(core *testCore) {
		if core.load(longGap, 4*period); !core.conn.poller.contention.high() {
			t.Fatal("the contention went unnoticed")
		}
		core.turn.Store(0)
		core.load(longGap, contendedFor+2*period)
		if got := core.load(longGap, 100*longGap); got.arms < 50 {
			t.Errorf("%+v in about 100 gaps, want an arm for most", got)
		}
	})
}

func TestAnotherYieldingLoopDoesNotKeepTheLoopAwake(t *testing.T) {
	onCore(t, 0, 100*time.Microsecond, func(core *testCore) {
		if core.load(longGap, 4*period); !core.conn.poller.contention.high() {
			t.Fatal("the contention went unnoticed")
		}
		core.turn.Store(int64(10 * time.Microsecond))
		if core.load(longGap, contendedFor+2*period); core.conn.poller.contention.high() {
			t.Error("the core still counts as contended")
		}
	})
}

func TestAnswerThatComesDuringAYieldIsNoReasonToSpin(t *testing.T) {
	const turn, pairs = 100 * time.Microsecond, 1000
	onCore(t, 0, turn, func(core *testCore) {
		// The second completion of each pair arrives while the other thread has the core.
		const between = turn / 5
		core.loadPairs(longGap, between, 4*period)
		if got := core.loadPairs(longGap, between, pairs*(longGap+between)); got.arms < pairs || got.yields > pairs/10 {
			t.Errorf("%+v for %d pairs, want an arm for each and few yields", got, pairs)
		}
	})
}

func TestLoopDoesNotYield(t *testing.T) {
	for name, c := range map[string]struct{ spin, gap time.Duration }{
		"under a light load":            {0, 4 * busyGap},
		"for a member that never spins": {-1, longGap},
	} {
		t.Run(name, func(t *testing.T) {
			onCore(t, c.spin, 100*time.Microsecond, func(core *testCore) {
				if got := core.load(c.gap, 8*period); got.yields != 0 {
					t.Errorf("it yielded %d times", got.yields)
				}
			})
		})
	}
}

func TestNeighbourThatKeepsItsTimeSlicesCostsLittle(t *testing.T) {
	for _, slice := range []time.Duration{time.Millisecond, 3 * time.Millisecond, 10 * time.Millisecond} {
		onCore(t, 0, slice, func(core *testCore) {
			const length = 2 * yieldPause
			if lost := time.Duration(core.load(longGap, length).yields) * slice; lost == 0 || lost > length/20 {
				t.Errorf("with slices of %v, yields took %v of %v", slice, lost, length)
			}
		})
	}
}

func TestOneStopOfTheProcessDoesNotEndTheYields(t *testing.T) {
	c := contention{busy: true}
	if c.noteYield(0, time.Minute); !c.worthTesting(time.Minute) {
		t.Error("the yields are paused")
	}
}
