package engine

import (
	"testing/synctest"
	"time"

	"github.com/rdmanet/rdmanet/internal/transport/sim"
)

// This file holds the faults of TestSimulation that connections must outlive.

// deviceRetries is how long the simulated device repeats a request that is lost.
const deviceRetries = time.Second

// causeOutage starts with one fault. Further ones fall on any step of the recovery from it.
func (w *world) causeOutage(mostSize int) {
	w.openOlderThan(0)
	for n := 1 + w.rng.IntN(3); n > 0; n-- {
		w.disturbed.Store(true)
		w.callSome(mostSize)
		if len(w.actors) > 0 {
			w.share(pick(w.rng, w.actors...), 1+w.rng.IntN(mostSize))
		}
		w.stepSome(25)
		if w.rng.IntN(6) == 0 {
			w.cutFor(pick(w.rng, deviceRetries/5, 2*deviceRetries, 4*deviceRetries), mostSize)
		} else {
			w.net.Break(w.rng, errInjected, pick(w.rng, sim.Fails, sim.Overruns, sim.Vanishes))
		}
		if w.rng.IntN(2) == 0 { // or else the next fault comes before a redial that has to wait
			w.aside(synctest.Wait)
			w.sleep(failureDelay)
		}
		w.stepSome(30)
		w.noteRecoveryCorners()
	}
}

func (w *world) callSome(mostSize int) {
	for n := w.rng.IntN(4); n > 0 && len(w.actors) > 0; n-- {
		w.call(pick(w.rng, w.actors...), mostSize, w.rng.IntN(4) == 0)
		w.aside(synctest.Wait)
	}
}

func (w *world) stepSome(most int) {
	for range w.rng.IntN(most) {
		w.aside(synctest.Wait)
		w.net.Step(w.rng)
	}
	w.aside(synctest.Wait)
}

// cutFor makes the network lose everything for that long.
func (w *world) cutFor(d time.Duration, mostSize int) {
	w.net.Cut()
	w.callSome(mostSize)
	w.pass(drainGrace)
	// A listener that has seen a disconnect, and then nothing, must take the dialer for dead.
	w.eachRunner(func(r *runner) {
		if r.recovery != nil && r.recovery.goneAt != 0 {
			w.damaged.Store(true)
		}
	})
	w.pass(d)
	w.callSome(mostSize)
	w.net.Mend()
}

func (w *world) eachRunner(f func(*runner)) {
	for _, e := range w.engines {
		for key := range e.runners.Range {
			r := key.(*runner)
			r.mu.Lock()
			f(r)
			r.mu.Unlock()
		}
	}
}

func (w *world) noteRecoveryCorners() {
	w.eachRunner(func(r *runner) {
		rec := r.recovery
		if rec == nil || r.life.ended {
			return
		}
		w.cover.note("a trunk has no link", r.trunk.IsSuspended())
		w.cover.note("a failed link is held", len(rec.held) > 0)
		w.cover.note("a redial has a candidate", len(rec.candidates) > 0)
		w.cover.note("a dialer awaits Resume", r.trunk.AwaitsResume())
		w.cover.note("frames are sent again", r.ep.phase == connected && !r.trunk.AwaitsResume() && !r.trunk.IsCaughtUp())
		w.cover.note("a new link fails too", rec.failures > 0)
		w.cover.note("a trunk recovers without its listener", rec.number > 0 && r.listener != nil && r.listener.closed.Load())
		w.cover.note("remote memory is repeated", r.memoryIsStalled())
	})
}
