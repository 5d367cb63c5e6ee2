package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"syscall"
	"time"

	"github.com/rdmanet/rdmanet/internal/engine/wire"
	"github.com/rdmanet/rdmanet/internal/transport/fabric"
	"github.com/rdmanet/rdmanet/internal/transport/tcpline"
)

// This file decides what the loss of a link means for its trunk: an outage, which lasts until
// the trunk has moved to another link, or the end. redial.go makes new links at the dialer,
// redial_answer.go takes them at the listener, and move.go puts the trunk on one.

const (
	defaultOutageTimeout = 2 * time.Minute

	// redialGrace is how long a redial may take after a sign that the peer has gone. A killed
	// process disconnects, but so does a card that is removed, and any failure on iWARP.
	redialGrace = 900 * time.Millisecond

	// heartbeat is how often a dialer probes a silent link. The listener may have lost that
	// link, and has no way to say so.
	heartbeat = 750 * time.Millisecond

	// recoveryDrainGrace replaces drainGrace for a link that has failed here. The peer will send
	// again what it has missed, but may not know that it must before the link is released.
	recoveryDrainGrace = 20 * time.Millisecond

	// maxHeld bounds the failed links that a dialer keeps from disconnecting.
	maxHeld = 4
)

// recovery is what a trunk needs to outlive its link. The runner's lock guards all but the
// fields that never change.
type recovery struct {
	// These never change.
	ticket wire.Ticket
	first  fabric.Info     // of the first link, with its true addresses
	ctx    context.Context // ends with the trunk
	cancel context.CancelFunc
	moves  semaphore // is held during a move, and taken before the runner's lock

	line       *tcpline.Line // nil on the network "rdma"
	lineWorks  bool
	hungUpAt   time.Duration // when the peer closed the line under a link that was up
	addresses  []netip.Addr  // at the dialer: the others that the listener has named
	epoch      uint32        // of the newest redial
	number     uint32        // of the present link
	candidates map[*endpoint]struct{}
	expected   int         // at the listener: redials that it is answering
	held       []*endpoint // at the dialer; see hold
	search     func()      // at the dialer: stops the redials that are under way, or is nil
	refusals   int         // that those have got
	moving     bool

	outage
	ruledOut bool
	verdict  error // why, if the link's own cause does not say
	counts   outageCounts
}

// An outage is the time since a link was lost. It goes on through new links that bring no progress.
type outage struct {
	lostAt   time.Duration // zero if there is none
	goneAt   time.Duration // when the peer is taken to have gone, or zero
	loss     error         // why the last link was lost, until that has been reported
	failures int           // of new links
	position uint64        // that the peer gave in its last Resume
	lastTry  error         // why the last redial has failed
	begun    bool          // recover has acted on the loss of the present link
}

// enableRecovery is called during the first handshake, if both ends have offered it.
func (r *runner) enableRecovery(ticket wire.Ticket) {
	rec := &recovery{ticket: ticket, first: r.ep.info, moves: make(semaphore, 1)}
	rec.ctx, rec.cancel = context.WithCancel(context.Background())
	r.recovery = rec
	r.link.Keep()
}

// endsTrunk reports whether a link's cause is one that another link would not cure.
func endsTrunk(cause error) bool {
	return errors.Is(cause, syscall.EPROTO) || errors.Is(cause, syscall.EACCES) || errors.Is(cause, syscall.EFAULT) ||
		errors.Is(cause, fabric.ErrPeerFault)
}

// isTCPTimeout reports whether TCP has given up on its peer. Linux then names the last obstacle that it knows of.
func isTCPTimeout(cause error) bool {
	return errors.Is(cause, syscall.ETIMEDOUT) || errors.Is(cause, syscall.EHOSTUNREACH) || errors.Is(cause, syscall.ENETUNREACH)
}

// mayRecover reports whether the trunk should outlive its present link.
func (r *runner) mayRecover() bool {
	rec, e := r.recovery, r.ep
	switch {
	case rec == nil || rec.ruledOut || r.life.ended || r.trunk.PeerSaidBye() || endsTrunk(e.cause):
		return false
	case e.info.Soft && isTCPTimeout(e.cause): // TCP has waited for as long as an outage may last
		return false
	case r.listener == nil:
		return r.prover == nil || r.prover.provedAt != 0
	}
	return r.wasProved() && (r.hasHeardDialer() || !e.peerDisconnected()) // or else the dial was cancelled
}

func (r *runner) hasHeardDialer() bool { return r.link.Heard() || r.ep.redial != nil }

// suspend is called when the present link has stopped.
func (r *runner) suspend() {
	if r.memory != nil {
		r.memory.Suspend()
	}
	r.ep.wakeRegionWriters()
	r.handOn()
}

// handOn begins an outage, and has the trunk take what the peer may lack from the stopped link.
func (r *runner) handOn() {
	if !r.mayRecover() || r.ep.handedOn {
		return
	}
	rec := r.recovery
	if rec.lostAt == 0 || r.trunk.IsCaughtUp() && !r.memoryIsStalled() {
		rec.lostAt, rec.failures, rec.lastTry = r.now(), 0, nil
	} else {
		rec.failures++
	}
	rec.begun, r.ep.handedOn = false, true
	r.trunk.Suspend()
}

func (r *runner) memoryIsStalled() bool { return r.memory != nil && r.memory.IsStalled() }

// recover starts to look for another link, once the cause of a loss is known.
func (r *runner) recover() {
	rec, e := r.recovery, r.ep
	r.handOn() // what has been found since the link stopped may have made it worth it
	if !r.mayRecover() || rec.begun || rec.moving {
		return
	}
	rec.begun = true
	if !e.peerDisconnected() { // which is no loss if the peer has gone
		r.reportLoss(e.cause)
		e.drainBy = min(e.drainBy, r.now()+recoveryDrainGrace)
	} else if !e.info.Soft {
		rec.loss = e.cause
	}
	switch {
	case r.listener == nil:
		r.startSearch()
	case rec.lineWorks:
		rec.line.ReportLoss(rec.number)
	case e.peerDisconnected() && rec.expected == 0:
		rec.goneAt = r.now() + redialGrace
	}
}

// portDown gives up a link whose port is down, unless that could do harm. A listener without a
// line could not tell the dialer, and on iWARP the peer would later see a disconnect.
func (r *runner) portDown(e *endpoint) {
	if e != r.ep || e.phase != connected || !r.mayRecover() {
		return
	}
	rec := r.recovery
	if rec.lineWorks || r.listener == nil && (e.info.SendsProveArrival() || len(rec.addresses) > 0) {
		e.abort(fabric.ErrPortDown)
	}
}

// hold keeps a dialer's failed link until the outage is over, and reports whether it has.
// To release the link would disconnect it, and the listener would take the dialer for dead.
func (r *runner) hold(e *endpoint) bool {
	if r.listener != nil || e != r.ep || !r.mayRecover() {
		return false
	}
	rec := r.recovery
	if rec.lineWorks || r.memory != nil || len(rec.held) == maxHeld || e.peerDisconnected() || e.removed {
		return false
	}
	rec.held = append(rec.held, e)
	return true
}

func (r *runner) releaseHeld() {
	if rec := r.recovery; rec != nil {
		for _, e := range rec.held {
			go e.release()
		}
		rec.held = nil
	}
}

// outageEndsAt is when a trunk without a link gives up.
func (r *runner) outageEndsAt() time.Duration {
	rec, limit := r.recovery, r.cfg.OutageTimeout
	if r.listener != nil && !r.hasHeardDialer() {
		limit = min(limit, openTimeout)
	}
	if rec.goneAt != 0 {
		return min(rec.goneAt, rec.lostAt+limit)
	}
	return rec.lostAt + limit
}

// giveUpOutage is called at outageEndsAt.
func (r *runner) giveUpOutage(now time.Duration) {
	rec := r.recovery
	switch {
	case rec.goneAt != 0 && now < rec.lostAt+r.cfg.OutageTimeout && r.engine.redialers.notedWithin(r.info.Remote.Addr(), redialGrace):
		rec.goneAt = now + redialGrace // the host's trunks have failed together, and are taking their turns
	case rec.goneAt != 0:
		r.stopRecovery(fabric.ErrDisconnected)
	case !r.keepAlives.current.Enable && r.trunk.IsQuiet() && !r.memoryIsStalled(): // TCP would not even have noticed
		rec.lostAt = now
	default:
		detail := fmt.Sprintf("no way to the peer for %v, after: %v", (now - rec.lostAt).Round(time.Millisecond), r.ep.cause)
		if rec.lastTry != nil {
			detail += "; the last redial gave: " + rec.lastTry.Error()
		}
		r.stopRecovery(fabric.Failure(syscall.ETIMEDOUT, detail))
	}
}

// stopRecovery makes the end of the present link, now or later, the end of the trunk.
func (r *runner) stopRecovery(verdict error) {
	rec := r.recovery
	if rec == nil {
		return
	}
	rec.ruledOut, rec.verdict = true, cmp.Or(rec.verdict, verdict)
	rec.stopSearch()
	if r.ep.phase >= detached {
		r.finish()
	}
}

// verdict returns what recovery has found out about the trunk's end, or nil.
func (r *runner) verdict() error {
	if r.recovery == nil || endsTrunk(r.ep.cause) {
		return nil
	}
	return r.recovery.verdict
}

// endRecovery is called when the trunk has ended.
func (r *runner) endRecovery() {
	rec := r.recovery
	if rec == nil {
		return
	}
	rec.cancel()
	r.releaseHeld()
	for e := range rec.candidates {
		e.detach()
	}
}

// releaseRecovery is called without the lock, once all endpoints have stopped.
func (r *runner) releaseRecovery() {
	if r.recovery == nil {
		return
	}
	r.closeLine()
	if r.listener != nil {
		r.listener.forgetResumable(r)
	}
}
