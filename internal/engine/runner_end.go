package engine

import (
	"cmp"
	"context"
	"errors"
	"syscall"
	"time"

	"github.com/rdmanet/rdmanet/internal/engine/poller"
	"github.com/rdmanet/rdmanet/internal/transport/fabric"
)

// This file ends the use of an endpoint, and gives back what a trunk holds.

// drainGrace bounds the wait for a flush, which a removed device never makes.
const drainGrace = 250 * time.Millisecond

// lifetime is what a runner knows of its beginning and its end.
type lifetime struct {
	startedAt time.Duration // when messages began to flow, or the handshake was answered
	idleSince time.Duration // when the last stream ended; zero while there is one
	lastClose time.Duration // when the application last closed a stream

	cause     error         // why the link ended
	flushed   bool          // a receive has failed, so no later one will succeed
	drainDone bool          // nothing more can arrive, and finishDraining has been started
	drainBy   time.Duration // when the phase draining ends

	regionWrites int // calls of WriteRegion that wait for the device
	users        int // goroutines that use the endpoint without the lock
	usersLeft    poller.Cond
}

// transportDown is called by the transport when the link has ended.
func (r *runner) transportDown(err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.down(err, false)
}

// down starts the end of a trunk whose link has failed. Completions and events come
// in any order, so the end itself waits until a flushed receive shows that nothing
// more can arrive, and the device has given back any region.
func (r *runner) down(err error, receiveFailed bool) {
	if r.phase >= finished {
		return
	}
	life := &r.life
	if life.cause == nil && !errors.Is(err, fabric.ErrFlushed) {
		life.cause = err
	}
	if r.phase != draining {
		r.phase, life.drainBy = draining, r.now()+drainGrace
		r.link.Stop()
	}
	// The flush may come before the completion or the event that gives its cause.
	life.flushed = life.flushed || receiveFailed
	r.finishIfDrained()
	r.schedule()
}

func (r *runner) finishIfDrained() {
	life := &r.life
	drained := life.flushed || !r.link.HasReceives()
	if r.phase == draining && drained && !life.drainDone && life.cause != nil && life.regionWrites == 0 {
		life.drainDone = true
		go r.finishDraining()
	}
}

// finishDraining ends the trunk behind the completions that are still in the
// queue, which may confirm a Close.
func (r *runner) finishDraining() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.member.Drain()
	r.finish()
}

// abort ends a link that this end has given up on. The device is stopped first and the
// queue drained after that, since whatever the device has confirmed to the peer must
// still reach Read.
func (r *runner) abort(err error) {
	if r.phase < draining {
		go func() {
			r.mu.Lock()
			defer r.mu.Unlock()
			if r.phase < finished {
				r.unlocked(func() { r.ep.Abort(err) })
			}
		}()
	}
	r.down(err, false)
}

// fail ends the trunk now. It is for when nobody will read what may still
// arrive, or the peer is at fault.
func (r *runner) fail(err error) {
	if r.phase < finished {
		r.life.cause = err
		r.finish()
	}
}

// finish ends the streams that are left. Bytes that have arrived stay readable.
func (r *runner) finish() {
	if r.phase >= finished {
		return
	}
	r.phase, r.life.cause = finished, cmp.Or(r.life.cause, fabric.ErrDisconnected)
	r.member.Leave()
	r.timer.stop()
	r.trunk.Fail(r.life.cause)
	r.setIdle(false)
	if r.memory != nil {
		r.memory.PeerIsIdle()
	}
	r.endProof()
	go r.release()
}

// endProof ends a proof that is under way, at either end.
func (r *runner) endProof() {
	if p := r.prover; p != nil && p.stop != nil {
		p.stop(dialError(r.life.cause))
	}
	if g := r.guard; g != nil && g.claim != nil {
		g.claim.withdraw()
	}
}

// release gives back the endpoint and all registered memory, which may block.
func (r *runner) release() {
	r.mu.Lock()
	r.awaitNoUsers()
	cause, host := r.life.cause, r.info.Remote.Addr()
	r.mu.Unlock()
	r.engine.pool.remove(r)
	if r.listener != nil {
		r.listener.trunks.Delete(r)
		r.engine.ports.leave(r.ports)
	}
	if ep, ok := r.ep.(fabric.CauseReporter); ok && errors.Is(cause, syscall.ETIMEDOUT) {
		ep.ReportCause(cause)
	}
	r.engine.releases.do(host, r.ep.Stop)

	r.mu.Lock()
	r.awaitNoUsers()
	r.link.Release()
	r.trunk.NotifyLeaving()
	unpin := func() {}
	if r.memory != nil {
		unpin = r.memory.Release()
	}
	r.mu.Unlock()
	r.engine.releases.do(host, unpin)

	r.mu.Lock()
	r.phase = released
	r.unlock()
}

func (r *runner) awaitNoUsers() {
	for r.life.users > 0 {
		r.member.Wait(context.Background(), &r.life.usersLeft, nil)
	}
}

// closeIfUnused closes a released endpoint, unless a copy still has one of its slots.
func (r *runner) closeIfUnused() {
	if r.link.HasLoans() {
		return
	}
	r.phase = closed
	go func() {
		r.engine.releases.do(r.info.Remote.Addr(), r.ep.Close)
		r.engine.runners.Delete(r)
		metrics.trunks.Add(-1)
	}()
}
