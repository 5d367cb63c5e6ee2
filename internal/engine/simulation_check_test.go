package engine

import (
	"errors"
	"testing/synctest"
	"time"

	"github.com/rdmanet/rdmanet/internal/transport/sim"
)

// This file holds what TestSimulation checks between calls and at the end.

// checkWakeUps checks, at a moment when no goroutine runs, that a completion would
// not have to wait for a timer if it could end a wait or send held bytes.
func (w *world) checkWakeUps() {
	for _, a := range w.ends {
		a.mu.Lock()
		live, spinning := a.phase == connected, w.spinners.Load() > 0
		waiting := a.reading && !a.inWriter.Load() || a.writing || a.closing
		if live && (waiting || a.tx.holding) && !spinning && !sim.WillInterrupt(a.ep) {
			w.failf("nobody would notice a completion in time: waiting %v, holding %v", waiting, a.tx.holding)
		}
		count := func(n *int, reached bool) {
			if reached && live {
				*n++
			}
		}
		count(&w.cover.grown, a.rx.size.grown)
		count(&w.cover.shrunk, a.rx.recalled > 0)
		count(&w.cover.held, a.tx.holding)
		count(&w.cover.lastSlot, a.tx.credit.slots == 0)
		count(&w.cover.limited, a.tx.written == a.tx.credit.limit)
		count(&w.cover.spilled, a.rx.spill.Len() > 0)
		count(&w.cover.spinning, spinning && waiting)
		count(&w.cover.lent, a.life.loans > 0)
		count(&w.cover.regionInFlight, !a.tx.regionSent())
		a.mu.Unlock()
	}
}

// until waits for cond. A probe is no way out of a deadlock, since it carries no credit.
func (w *world) until(what string, cond func(a *actor) bool) {
	deadline := time.Now().Add(20 * time.Second)
	for pause := sweepEvery; ; pause = min(pause+pause/8, drainGrace/2) {
		if w.drain(); cond(w.ends[0]) && cond(w.ends[1]) {
			return
		}
		if time.Now().After(deadline) {
			w.failf("deadlock: waiting for %s", what)
		}
		w.sleep(pause)
	}
}

// finish reads all that is left, sees the pair fall silent, and closes it.
func (w *world) finish() {
	var done [2]bool
	for i, a := range w.ends {
		_ = a.SetReadDeadline(time.Now())
		w.until("Read to time out", func(*actor) bool { return !a.reading })
		_ = a.SetReadDeadline(time.Time{})
		w.aside(synctest.Wait)
		w.spawn(func() {
			for w.readOnce(a, func() (int, error) { return a.Read(a.buf) }) {
			}
			done[i] = true
		})
		w.aside(synctest.Wait)
	}
	w.until("all that was written to be read", func(a *actor) bool {
		return !w.visiting && !a.writing && !a.sharing && (a.read == a.peer.written || w.excused(a) || a.closedRead || a.ended != stillOpen)
	})
	w.checkSilence()
	for _, a := range w.ends {
		a.closedWrite = true
		_ = a.CloseWrite()
		w.aside(synctest.Wait)
	}
	w.until("the end of the streams", func(*actor) bool { return done[0] && done[1] })
	for _, a := range w.ends {
		a.keptReading = a.ended == stillOpen && !a.closedRead
	}
	for _, a := range w.ends {
		w.end(a, pick(w.rng, closed, shutDown))
		w.aside(synctest.Wait)
	}
	w.until("Close", func(a *actor) bool { return !a.closing })

	for _, a := range w.ends {
		allRead := a.peer.read == a.written
		switch {
		case a.sawEOF && a.read != a.peer.written:
			w.failf("EOF after %d of %d bytes", a.read, a.peer.written)
		case a.ended == shutDown && a.endErr == nil && !allRead:
			w.failf("Shutdown succeeded with %d of %d bytes read", a.peer.read, a.written)
		case a.ended == closed && a.endErr == nil && a.peer.keptReading && !allRead:
			w.failf("Close succeeded, and the peer got %d of %d bytes", a.peer.read, a.written)
		case a.ended == closed && a.endErr == nil && a.peer.keptReading && w.damaged.Load():
			w.cover.confirmedDespiteFault++
		case errors.Is(a.endErr, ErrUnconfirmed) && w.pausedOnce: // a stopped peer grants no slot for Close
		case a.endErr != nil && !w.explained(a, a.endErr) && (a.ended != shutDown || allRead):
			w.failf("closing: %v", a.endErr)
		}
	}
}

func (a *actor) grown() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.rx.size.grown
}

// checkSilence checks that an idle pair gives back what it borrowed and sends nothing.
func (w *world) checkSilence() {
	a, b := w.ends[0], w.ends[1]
	w.pass(3 * sizePeriod)
	w.until("large slots to return", func(*actor) bool {
		return w.net.Usage().Slots == 0 && !a.grown() && !b.grown() || a.ended != stillOpen || b.ended != stillOpen
	})
	w.settle()
	before := a.Stats().FramesSent + b.Stats().FramesSent
	w.pass(sizePeriod)
	if after := a.Stats().FramesSent + b.Stats().FramesSent; after != before {
		w.failf("an idle pair sent %d frames", after-before)
	}
}
