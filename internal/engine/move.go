package engine

import (
	"errors"
	"syscall"

	"go.uber.org/zap"

	"github.com/rdmanet/rdmanet/internal/engine/link"
	"github.com/rdmanet/rdmanet/internal/engine/onesided"
	"github.com/rdmanet/rdmanet/internal/engine/wire"
	"github.com/rdmanet/rdmanet/internal/transport/fabric"
)

// This file puts a trunk on a new link.
//
// A redial only makes a candidate, and leaves the trunk as it is. So a dialer can try several
// paths at once, and can try a card while the trunk runs on TCP. It then chooses one candidate
// and sends Resume on it, and the listener follows.

var errMoved = errors.New("the dialer has left the link")

// redialState is what an endpoint knows of the redial that has made it.
type redialState struct {
	nonce   wire.Nonce
	resumed bool // the peer's Resume has come

	// These are for the listener.
	resume  wire.Resumption
	decided chan struct{} // closed once Resume has come, or the endpoint is detached
}

// addCandidate takes over raw and block. It returns nil if the trunk has ended.
func (r *runner) addCandidate(raw fabric.Endpoint, block ringBlock) *endpoint {
	rec := r.recovery
	if r.life.ended {
		return nil
	}
	e := r.newEndpoint(raw, block)
	e.redial = &redialState{decided: make(chan struct{})}
	if rec.candidates == nil {
		rec.candidates = map[*endpoint]struct{}{}
	}
	rec.candidates[e] = struct{}{}
	return e
}

// dropCandidate is called when e has been detached.
func (r *runner) dropCandidate(e *endpoint) {
	delete(r.recovery.candidates, e)
	if !e.redial.resumed {
		close(e.redial.decided)
	}
}

// discard gives back an endpoint that no trunk has taken. block may be empty.
func discard(raw fabric.Endpoint, block ringBlock) {
	raw.Stop()
	if blocks, _ := raw.Pools(); block.bytes != nil {
		blocks.Put(block.bytes)
	}
	raw.Close()
}

func (r *runner) role() (ours, theirs wire.Role) {
	if r.listener == nil {
		return wire.Dialer, wire.Acceptor
	}
	return wire.Acceptor, wire.Dialer
}

// moveTo makes the candidate e the trunk's link, under the number that next gives it. If next
// returns zero, or e fails first, it drops e and returns false. It drops the lock meanwhile.
func (r *runner) moveTo(e *endpoint, next func() uint32) bool {
	rec := r.recovery
	r.withoutLock(func() { rec.moves <- struct{}{} })
	defer func() { <-rec.moves }()
	number := next()
	if number == 0 || e.phase >= draining || !r.mayRecover() {
		e.detach()
		return false
	}
	rec.stopSearch()
	rec.moving = true
	r.leaveLink()
	rec.moving, rec.begun = false, false
	if e.phase >= draining || !r.mayRecover() {
		e.detach()
		r.linkEnded()
		return false
	}
	delete(rec.candidates, e)
	r.ep, r.link, rec.number, rec.goneAt = e, e.link, number, 0
	r.callers.Follow(e.member)
	e.start()
	r.applyKeepAlive()
	role, _ := r.role()
	r.trunk.Attach(e.link, wire.Resumption{Received: r.trunk.Position(), Link: number}.Marshal(rec.ticket.Key, role, e.redial.nonce))
	r.schedule()
	return true
}

// leaveLink takes what has arrived on the present link, and detaches it. It need not wait for
// a flush, since the peer sends again whatever it misses.
func (r *runner) leaveLink() {
	old := r.ep
	if !r.recovery.begun && !old.info.Soft { // a trunk leaves TCP of its own accord, but no card
		r.recovery.loss = errMoved
	}
	old.down(errMoved, false)
	r.handOn()
	old.stopDevice(errMoved)
	old.member.Drain()
	old.detach()
}

// receiveResume handles the listener's Resume.
func (r *runner) receiveResume(f *wire.Frame) error {
	theirs, err := f.Resumption(r.recovery.ticket.Key, wire.Acceptor, r.ep.redial.nonce)
	if r.ep.redial.resumed = true; err != nil || r.ep.phase != connected { // the link may have failed already
		return err
	}
	return r.resume(theirs.Received)
}

// resume ends an outage, once the peer has given its position.
func (r *runner) resume(position uint64) error {
	rec := r.recovery
	err := r.trunk.Resume(position)
	if err != nil {
		return err
	}
	if rec.loss != nil {
		r.reportLoss(rec.loss)
	}
	r.reportMove()
	if r.listener != nil {
		r.engine.redialers.add(r.info.Remote.Addr())
	}
	if position != rec.position && !r.memoryIsStalled() {
		rec.lostAt = 0
	}
	rec.position = position
	r.releaseHeld()
	r.attachMemory()
	return nil
}

// attachMemory puts remote memory on the present link, once that works and the last has let go of it.
func (r *runner) attachMemory() {
	if r.memory != nil && r.memoryOn == nil && r.ep.phase == connected && !r.trunk.AwaitsResume() {
		r.memoryOn = r.ep
		r.memory.Attach(r.ep.forMemory(r.recovery.number))
	}
}

// forMemory describes e, whose link has that number, to remote memory.
func (e *endpoint) forMemory(number uint32) onesided.Connection {
	return onesided.Connection{
		Host: (*handler)(e), Member: e.member, Number: number, Info: &e.info, Batch: e.link.Batch(),
		Endpoint: e.raw, Probe: e.link.ProbeRequest(), FirstID: e.member.Tag() | uint64(link.KindOneSided), Atomics: e.atomics,
	}
}

// failMemory is called when remote memory could not be registered for e.
func (r *runner) failMemory(e *endpoint, err error) {
	if errors.Is(err, syscall.ENODEV) {
		e.abort(err)
	} else {
		r.abort(err)
	}
}

// outageCounts counts what has happened to the links of a trunk.
type outageCounts struct {
	losses  uint64
	moves   uint64 // to a link on another device than the first, or on TCP
	returns uint64 // to a link on the first device
}

// path returns what carries the trunk: the name of a device, "tcp", or nothing during an outage.
func (r *runner) path() string {
	switch {
	case r.ep.phase >= draining && !r.life.ended, r.trunk.AwaitsResume():
		return ""
	case r.ep.info.Soft:
		return "tcp"
	}
	return r.ep.info.Device
}

func (r *runner) reportLoss(cause error) {
	r.recovery.loss = nil
	r.recovery.counts.losses++
	metrics.losses.Add(1)
	r.warn("link lost", zap.Error(cause))
}

func (r *runner) reportMove() {
	rec := r.recovery
	path, after := zap.String("path", r.path()), zap.Duration("after", r.now()-rec.lostAt)
	if r.ep.info.Device == rec.first.Device {
		rec.counts.returns++
		metrics.returns.Add(1)
		r.warn("trunk is back on its first path", path, after)
	} else {
		rec.counts.moves++
		metrics.moves.Add(1)
		r.warn("trunk has moved to another path", path, after)
	}
}

func (r *runner) warn(message string, fields ...zap.Field) {
	r.engine.warnings.add(r.cfg.Logger, message, func() []zap.Field {
		return append([]zap.Field{zap.Stringer("local", r.info.Local), zap.Stringer("remote", r.info.Remote), zap.Uint64("trunk", r.id)}, fields...)
	})
}
