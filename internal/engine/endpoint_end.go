package engine

import (
	"cmp"
	"context"
	"errors"
	"net/netip"
	"slices"
	"syscall"
	"time"

	"github.com/rdmanet/rdmanet/internal/engine/poller"
	"github.com/rdmanet/rdmanet/internal/transport/fabric"
)

// This file ends the use of an endpoint, and gives back what it holds.

// drainGrace bounds the wait for a flush, which a removed device never makes.
const drainGrace = 250 * time.Millisecond

// linkEnd is what an endpoint knows of the end of its link.
type linkEnd struct {
	cause     error         // why the link ended
	flushed   bool          // a receive has failed, so no later one will succeed
	drainDone bool          // nothing more can arrive, and finishDraining has been started
	drainBy   time.Duration // when the phase draining ends
	removed   bool          // its device has been
	handedOn  bool          // the trunk has taken what the peer may lack, for another link

	users     int // goroutines that use the endpoint without the lock
	usersLeft poller.Cond
}

// transportDown is called by the transport when the link has ended, or its port has gone down.
func (e *endpoint) transportDown(err error) {
	r := e.runner
	r.mu.Lock()
	defer r.unlock()
	switch {
	case errors.Is(err, fabric.ErrPortDown):
		r.portDown(e)
	case e.phase < detached:
		e.down(err, false)
	case errors.Is(err, syscall.ENODEV): // the removal waits for every endpoint
		r.releaseHeld()
	}
}

// down starts the end of a link that has failed. Completions and events come in any
// order, so the end itself waits until a flushed receive shows that nothing more can
// arrive, and the device has given back any region.
func (e *endpoint) down(err error, receiveFailed bool) {
	r := e.runner
	if e.phase >= detached {
		return
	}
	e.removed = e.removed || errors.Is(err, syscall.ENODEV)
	if e.cause == nil && !errors.Is(err, fabric.ErrFlushed) {
		e.cause = err
	}
	if e != r.ep {
		e.detach()
		return
	}
	if e.phase != draining {
		e.phase, e.drainBy = draining, r.now()+drainGrace
		e.link.Stop()
		r.suspend()
	}
	// The flush may come before the completion or the event that gives its cause.
	e.flushed = e.flushed || receiveFailed
	if e.cause != nil && !e.peerDisconnected() { // after a disconnect, a Bye may yet be found
		r.recover()
	}
	e.finishIfDrained()
	r.schedule()
}

func (e *endpoint) peerDisconnected() bool { return errors.Is(e.cause, fabric.ErrDisconnected) }

func (e *endpoint) finishIfDrained() {
	drained := e.flushed || !e.link.HasReceives()
	if e.phase == draining && drained && !e.drainDone && e.cause != nil && len(e.regionWriters) == 0 {
		e.drainDone = true
		go e.finishDraining()
	}
}

// finishDraining ends the link behind the completions that are still in the
// queue, which may confirm a Close.
func (e *endpoint) finishDraining() {
	r := e.runner
	r.mu.Lock()
	defer r.unlock()
	e.member.Drain()
	if e.phase == draining {
		r.linkEnded()
	}
}

// abort ends a link that this end has given up on. The device is stopped first and the
// queue drained after that, since whatever the device has confirmed to the peer must
// still reach Read.
func (e *endpoint) abort(err error) {
	if e.phase < draining {
		go func() {
			e.runner.mu.Lock()
			defer e.runner.mu.Unlock()
			e.stopDevice(err)
		}()
	}
	e.down(err, false)
}

// stopDevice makes the device take no more messages. It drops the lock meanwhile.
func (e *endpoint) stopDevice(cause error) {
	if e.phase < detached {
		e.unlocked(func() { e.raw.Abort(cause) })
	}
}

// detach ends the delivery of e's completions, and has e released.
func (e *endpoint) detach() {
	r := e.runner
	if e.phase >= detached {
		return
	}
	e.phase, e.cause = detached, cmp.Or(e.cause, fabric.ErrDisconnected)
	e.link.Stop()
	e.member.Leave()
	if e != r.ep {
		r.dropCandidate(e)
	} else {
		r.trunk.Detach()
		e.wakeRegionWriters()
	}
	if !r.hold(e) {
		go e.release()
	}
}

// release gives back the queue pair and all registered memory, which may block.
func (e *endpoint) release() {
	r := e.runner
	defer r.life.running.Done()
	r.mu.Lock()
	e.awaitNoUsers()
	cause, host := e.cause, e.info.Remote.Addr()
	r.mu.Unlock()
	if raw, ok := e.raw.(fabric.CauseReporter); ok && errors.Is(cause, syscall.ETIMEDOUT) {
		raw.ReportCause(cause)
	}
	r.engine.releases.do(host, e.raw.Stop)

	r.mu.Lock()
	e.awaitNoUsers()
	e.link.Release()
	r.trunk.NotifyLeaving()
	e.wakeRegionWriters()
	if r.memoryOn == e {
		unpin := r.memory.Detach()
		r.trunk.NoteOneSidedEnded()
		r.mu.Unlock()
		r.engine.releases.do(host, unpin)
		r.mu.Lock()
		r.memoryOn = nil
		r.attachMemory()
	}
	e.phase = released
	r.life.released = append(r.life.released, e)
	r.unlock()
}

func (e *endpoint) awaitNoUsers() {
	for e.users > 0 {
		e.runner.callers.Wait(context.Background(), &e.usersLeft, nil)
	}
}

// closeUnused closes the released endpoints, except those of which a copy still has a slot.
func (r *runner) closeUnused() {
	r.life.released = slices.DeleteFunc(r.life.released, func(e *endpoint) bool {
		unused := !e.link.HasLoans()
		if unused {
			go e.close(e.info.Remote.Addr())
		}
		return unused
	})
}

func (e *endpoint) close(host netip.Addr) {
	r := e.runner
	r.engine.releases.do(host, e.raw.Close)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.life.openEndpoints--
	r.forgetIfClosed()
}
