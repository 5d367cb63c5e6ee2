package engine

import (
	"cmp"
	"sync"
	"time"

	"github.com/rdmanet/rdmanet/internal/transport/fabric"
)

// This file ends a trunk, and gives back what it holds.

// lifetime is what a runner knows of its end.
type lifetime struct {
	idleSince time.Duration // when the last stream ended; zero while there is one
	lastClose time.Duration // when the application last closed a stream
	heardBye  bool

	ended bool
	cause error // why

	running       sync.WaitGroup // counts the endpoints that have not been released
	released      []*endpoint    // that have yet to be closed
	openEndpoints int
}

// answerBye is called after each batch of completions from the peer's Bye on. The end that has
// sent the first Bye disconnects, once the other has shown with its own that it lacks nothing.
func (r *runner) answerBye(now time.Duration) {
	if r.trunk.IsDone() {
		r.finish()
	} else if !r.life.heardBye {
		r.life.heardBye, r.life.idleSince = true, now
		r.schedule()
	}
}

// abort ends the trunk, behind the messages that the device has taken.
func (r *runner) abort(err error) {
	r.stopRecovery(err)
	r.ep.abort(err)
}

// fail ends the trunk now. It is for when nobody will read what may still
// arrive, or the peer is at fault.
func (r *runner) fail(err error) {
	if !r.life.ended {
		r.life.cause = err
		r.finish()
	}
}

// linkEnded is called when nothing more will be taken from the present link.
func (r *runner) linkEnded() {
	r.ep.cause = cmp.Or(r.ep.cause, fabric.ErrDisconnected)
	if !r.mayRecover() {
		r.finish()
		return
	}
	r.handOn()
	r.ep.detach()
	r.recover()
	r.schedule()
}

// finish ends the streams that are left. Bytes that have arrived stay readable.
func (r *runner) finish() {
	life := &r.life
	if life.ended {
		return
	}
	life.ended, life.cause = true, cmp.Or(life.cause, r.verdict(), r.ep.cause, fabric.ErrDisconnected)
	r.timer.stop()
	r.trunk.Fail(life.cause)
	r.setIdle(false)
	if r.memory != nil {
		r.memory.PeerIsIdle()
	}
	r.endProof(wholeTrunk)
	r.ep.cause = cmp.Or(r.ep.cause, life.cause)
	r.ep.detach()
	r.endRecovery()
	life.openEndpoints++ // which stands for release
	go r.release()
}

// endProof is called at either end when the subject of a proof has ended, whether or not one is under way.
func (r *runner) endProof(subject uint32) {
	switch p, g := r.prover, r.guard; {
	case p != nil && subject == wholeTrunk && p.stop != nil:
		p.stop(dialError(r.life.cause))
	case p != nil && p.attempts[subject] != nil:
		p.attempts[subject].changed.Wake()
	case g != nil && g.claims[subject] != nil:
		g.claims[subject].withdraw()
	}
}

// release gives back what the trunk holds beside its endpoints, which may block.
func (r *runner) release() {
	r.engine.pool.remove(r)
	if r.listener != nil {
		r.listener.trunks.Delete(r)
		r.engine.ports.leave(r.ports)
	}
	r.life.running.Wait()
	r.releaseRecovery()
	if r.memory != nil {
		r.mu.Lock()
		release := r.memory.Release()
		r.mu.Unlock()
		release()
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.life.openEndpoints--
	r.forgetIfClosed()
}

func (r *runner) forgetIfClosed() {
	if r.life.ended && r.life.openEndpoints == 0 {
		r.engine.runners.Delete(r)
		metrics.trunks.Add(-1)
	}
}
