package engine

import (
	"errors"
	"slices"
	"strings"
	"syscall"
	"testing/synctest"
	"time"

	"github.com/rdmanet/rdmanet/internal/engine/link"
	"github.com/rdmanet/rdmanet/internal/engine/trunk"
	"github.com/rdmanet/rdmanet/internal/transport/sim"
)

// This file holds what TestSimulation checks between calls and at the end.

// checkBetweenCalls runs at a moment when no goroutine does.
func (w *world) checkBetweenCalls() {
	if len(w.actors) > 0 {
		w.checkActor(pick(w.rng, w.actors...))
	}
	b := &w.listener.backlog
	b.mu.Lock()
	w.cover.note("a dial waits for the backlog", b.waiting.Len() > 0)
	if taken := b.ready.Len() + b.answered.Len(); taken > w.backlog && time.Since(w.began) < openTimeout {
		w.failf("%d connections are in a backlog of %d", taken, w.backlog)
	}
	b.mu.Unlock()

	usable := 0
	for r := range w.engines[0].runners.Range {
		if best, _ := leastLoaded([]*runner{r.(*runner)}); best != nil {
			usable++
		}
	}
	w.cover.note("a busy trunk has got another", usable > 1)
	if usable > w.engines[0].maxTrunks() {
		w.failf("%d trunks to one listener", usable)
	}
}

// checkActor checks that what a has written has been posted, and that a completion
// would not have to wait for a timer if it could end a wait of a's.
func (w *world) checkActor(a *actor) {
	r, s := a.runner, &a.stream
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.ep.phase != connected {
		return
	}
	spinning, waiting := w.spinners.Load() > 0, a.reading && !a.inWriter.Load() || a.writing || a.closing
	if waiting && !spinning && !sim.WillInterrupt(r.ep.raw) {
		w.failf("nobody would notice a completion in time")
	}
	if r.link.HasBatch() {
		w.failf("a message has not been posted")
	}
	w.cover.note("three streams share a trunk", r.trunk.Len() >= 3)
	w.cover.note("a stream outlives its listener", r.trunk.IsShared() && r.trunk.IsRetired())
	w.cover.note("a large ring", r.link.LargeRingBytes() > 0)
	w.cover.note("a wide ring", r.link.LargeRingBytes() == 0 && r.link.RingBytes() > link.OwnSlots*r.cfg.SlotSize)
	w.cover.note("the last slot", !r.link.HasCredit(false))
	w.cover.note("a write lacks credit", s.Unwritten() > 0 && s.LacksCredit())
	w.cover.note("bytes are spilled", s.Stats().BytesSpilled > 0)
	w.cover.note("a caller spins", spinning && waiting)
	w.cover.note("a region is in flight", len(r.ep.regionWriters) > 0)
	w.cover.note("a process has been stopped", w.pausedOnce)
}

// until waits for cond. A probe is no way out of a deadlock, since it carries no credit.
func (w *world) until(what string, cond func() bool) {
	limit := 30 * time.Second
	if w.outages && w.damaged.Load() { // a trunk may have ended while its peer could not hear of it
		limit += defaultOutageTimeout
	}
	w.within(limit, what, cond)
}

// within fails if the limit passes without a byte being read. A transfer through the smallest
// reserve can meet thousands of injected faults, and so has no time limit of its own.
func (w *world) within(limit time.Duration, what string, cond func() bool) {
	deadline, read := time.Now().Add(limit), w.bytesRead()
	for pause := trunk.SweepEvery; ; pause = min(pause+pause/4, drainGrace/2) {
		if w.drain(); cond() {
			return
		}
		if now := w.bytesRead(); now > read {
			deadline, read = time.Now().Add(limit), now
		}
		if time.Now().After(deadline) {
			w.failf("deadlock: waiting for %s, with the dialer at %+v and the listener at %+v", what, w.engines[0].Status(), w.engines[1].Status())
		}
		w.sleep(pause)
	}
}

func (w *world) bytesRead() (n int) {
	for _, a := range w.actors {
		n += a.read
	}
	return n
}

func (w *world) untilAll(what string, cond func(*actor) bool) {
	w.until(what, func() bool { return !slices.ContainsFunc(w.actors, func(a *actor) bool { return !cond(a) }) })
}

// finish reads all that is left, sees the trunks fall silent, and closes the connections.
func (w *world) finish() {
	w.acceptAll()
	for w.settle(); w.accept(); { // those that need not have come
		w.settle()
	}
	w.until("the dials that an outage has held up", func() bool {
		isHeldUp := func(a *actor) bool {
			return a.peer.Conn == nil && (a.ended == stillOpen || a.closing) && !a.hasFailed()
		}
		return !w.accept() && (!w.disturbed.Load() || !slices.ContainsFunc(w.dialers, isHeldUp))
	})
	for _, a := range w.actors {
		_ = a.SetReadDeadline(time.Now())
	}
	w.untilAll("Read to time out", func(a *actor) bool { return !a.reading })
	// Each stream must get through while those after it are not read.
	for _, a := range w.actors {
		w.readToTheEnd(a)
		w.until("all that was written to be read", func() bool {
			return a.ended != stillOpen || a.closedRead || !a.peer.writing && (a.read == a.peer.written || w.excused(a))
		})
	}
	w.untilAll("the writes to end", func(a *actor) bool { return !a.writing && !a.sharing })
	if w.rng.IntN(4) == 0 {
		w.checkSilence()
	}
	for _, a := range w.actors {
		a.closedWrite = true
		_ = a.CloseWrite()
	}
	w.untilAll("the end of the streams", func(a *actor) bool { return !a.reading })
	for _, a := range w.actors {
		a.keptReading = a.ended == stillOpen && !a.closedRead
	}
	for _, a := range w.actors {
		w.end(a, pick(w.rng, closedPlainly, shutDown))
		w.aside(synctest.Wait)
	}
	w.untilAll("Close", func(a *actor) bool { return !a.closing })
	for _, a := range w.actors {
		w.checkEnd(a)
	}
}

func (w *world) readToTheEnd(a *actor) {
	_ = a.SetReadDeadline(time.Time{})
	a.reading = true
	w.spawn(func() {
		for w.readOnce(a, mostAtOnce, (*Conn).Read) {
		}
		a.reading = false
	})
}

// lostBehindTheDevice reports whether the peer's device may have confirmed the last bytes of a to
// no avail: its completion queue has failed, and no redial has come. A peer that has read them
// and was killed looks the same.
func (w *world) lostBehindTheDevice(a *actor) bool {
	a.runner.mu.Lock()
	defer a.runner.mu.Unlock()
	return w.outages && w.damaged.Load() && a.stream.LastMessage() > a.runner.link.Acknowledged()
}

func (w *world) checkEnd(a *actor) {
	allRead, succeeded := a.peer.read == a.written, a.ended == closedPlainly && a.endErr == nil && a.peer.keptReading
	w.cover.note("Close is confirmed despite a fault", succeeded && w.damaged.Load())
	switch {
	case a.sawEOF && a.read != a.peer.written:
		w.failf("EOF after %d of %d bytes", a.read, a.peer.written)
	case a.ended == shutDown && a.endErr == nil && !allRead:
		w.failf("Shutdown succeeded with %d of %d bytes read", a.peer.read, a.written)
	case succeeded && !allRead && !w.lostBehindTheDevice(a):
		w.failf("Close succeeded, and the peer got %d of %d bytes", a.peer.read, a.written)
	case errors.Is(a.endErr, ErrUnconfirmed) && w.pausedOnce: // a stopped peer grants no slot for Close
	case errors.Is(a.endErr, ErrUnconfirmed) && w.disturbed.Load() && strings.Contains(a.endErr.Error(), "still trying"):
	case errors.Is(a.endErr, syscall.EPIPE) && a.ended == shutDown && !allRead:
	case a.endErr != nil && !w.explained(a, a.endErr):
		w.failf("closing: %v", a.endErr)
	}
}

// checkSilence checks that idle trunks give back what they borrowed and send nothing.
func (w *world) checkSilence() {
	w.calm.Store(true)
	w.pass(2 * link.Period)
	if w.disturbed.Load() { // an idle dialer is slow to notice that its link has failed
		w.pass(2 * (heartbeat + deviceRetries))
	}
	w.untilAll("the rings to shrink", func(a *actor) bool {
		a.runner.mu.Lock()
		defer a.runner.mu.Unlock()
		return a.runner.ep.phase != connected || a.runner.link.PeriodEnd() == 0
	})
	w.until("borrowed slots to return", func() bool { return w.net.Usage().Slots == 0 })
	w.settle()
	sent := func() (n uint64) {
		for _, a := range w.actors {
			a.runner.mu.Lock()
			if !a.hasEnded() {
				n += a.runner.link.Sent()
			}
			a.runner.mu.Unlock()
		}
		return n
	}
	before := sent()
	w.pass(link.Period)
	if after := sent(); after > before {
		w.failf("idle trunks sent %d messages", after-before)
	}
}

// checkNothingIsLeft runs once the listener and all connections are closed.
func (w *world) checkNothingIsLeft() {
	limit := 30 * time.Second
	if w.disturbed.Load() { // an end that has missed Bye waits for it
		limit += maxLinger + defaultOutageTimeout
	}
	w.within(limit, "the trunks to end", func() bool {
		return w.net.Usage().Endpoints+len(w.engines[0].Status().Trunks)+len(w.engines[1].Status().Trunks) == 0
	})
	w.settle()
	if usage := w.net.Usage(); usage != (sim.Usage{}) {
		w.failf("left over: %+v", usage)
	}
	if routes, ports := len(w.engines[0].pool.routes), len(w.engines[1].ports.sets); routes+ports > 0 {
		w.failf("left over: %d routes, and the ports of %d hosts", routes, ports)
	}
	for _, a := range w.actors {
		if waiters := a.runner.callers.Waiters(); waiters != 0 {
			w.failf("the poller counts %d waiters", waiters)
		}
		w.closeRegion(a) // only now, so that the domain's end must have freed its registration
	}
}
