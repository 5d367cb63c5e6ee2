package engine

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"sync"
	"syscall"
	"time"

	"github.com/rdmanet/rdmanet/internal/engine/wire"
	"github.com/rdmanet/rdmanet/internal/transport/fabric"
	"github.com/rdmanet/rdmanet/internal/transport/tcpline"
)

// This file is the dialer's search for another link. It tries all its ways to the listener
// side by side, each after a delay that reflects how good it is, and takes the first that works.

// The delays.
const (
	otherCardDelay = 10 * time.Millisecond
	tcpDelay       = 50 * time.Millisecond
	listenerDelay  = 250 * time.Millisecond // of the listener's own port, if there is a surer one

	// Each new link that has failed without progress holds the cards back, so that TCP gets its turn.
	failureDelay    = 100 * time.Millisecond
	maxFailureDelay = 3 * failureDelay
)

const (
	// A connection manager takes seconds to repeat a request that is lost. So each way is
	// tried in quick turns, and in patient ones beside them once a quick one has timed out.
	quickTry   = 500 * time.Millisecond
	patientTry = 10 * time.Second

	// Tries start between one and two pauses apart.
	outagePause = 100 * time.Millisecond
	returnPause = time.Second // while the trunk runs on TCP

	// maxRedialsPerHost is how many quick tries, and how many patient ones, go to one address at once.
	maxRedialsPerHost = 32

	// iwarpRefusals is how many refusals show on iWARP that the listener has gone. There a listener
	// whose new link fails during the handshake gives the same answer as a port that is closed.
	iwarpRefusals = 3

	// maxAddresses is how many others a listener may name.
	maxAddresses = 8
)

// A way is one means of making a link to the listener.
type way struct {
	dial    func(context.Context, fabric.Options) (fabric.Endpoint, error)
	host    netip.Addr // invalid for the way over TCP, which asks nothing of a card and needs no limit
	delay   time.Duration
	refusal refusalMeaning
}

// A refusalMeaning is what follows from a refusal on a way.
type refusalMeaning uint8

const (
	meansNothing refusalMeaning = iota
	suggestsGone                // unless another way works within redialGrace
	meansGone
)

func (rec *recovery) addAddress(f *wire.Frame) error {
	if len(rec.addresses) == maxAddresses {
		return fmt.Errorf("more than %d addresses", maxAddresses)
	}
	rec.addresses = append(rec.addresses, netip.AddrFrom16([16]byte(f.Body)).Unmap())
	return nil
}

func (rec *recovery) stopSearch() {
	if rec.search != nil {
		rec.search()
		rec.search = nil
	}
}

// startSearch looks for any link during an outage, and otherwise for one on a card.
func (r *runner) startSearch() {
	rec := r.recovery
	rec.stopSearch()
	ctx, stop := context.WithCancel(rec.ctx)
	rec.search, rec.refusals = stop, 0
	onTCP := r.ep.phase == connected
	pause, cardDelay := outagePause, min(time.Duration(rec.failures)*failureDelay, maxFailureDelay)
	if onTCP {
		pause, cardDelay = returnPause, returnPause
	}
	for _, w := range r.usualWays(onTCP) {
		w.delay += cardDelay
		go r.keepTrying(ctx, w, pause)
	}
	if soft := r.engine.fallback; rec.lineWorks && soft != nil && !onTCP {
		go r.keepTrying(ctx, way{dial: overLine(rec.line, soft, tcpline.Soft), delay: tcpDelay}, pause)
	}
	if multihomed, ok := r.engine.transport.(fabric.Multihomed); ok && rec.ticket.Port != 0 {
		named := rec.addresses
		go func() {
			if sleep(ctx, cardDelay+otherCardDelay) {
				for _, w := range r.otherCards(multihomed.Subnets(), named) {
					go r.keepTrying(ctx, w, pause)
				}
			}
		}()
	}
}

// usualWays returns the ways that lead where the first dial went.
func (r *runner) usualWays(onTCP bool) []way {
	rec, from := r.recovery, r.route.local.Addr()
	listener := r.wayTo(from, r.route.remote)
	listener.refusal = meansGone
	meeting, meets := r.engine.transport.(tcpline.Transport)
	switch {
	case meets && rec.lineWorks:
		ways := []way{{dial: overLine(rec.line, meeting, tcpline.Meeting), host: listener.host}}
		if listener.delay = listenerDelay; !onTCP { // if the line has been cut too, TCP may be slow to try it again
			ways = append(ways, listener)
		}
		return ways
	case rec.ticket.Port == 0:
		return []way{listener}
	}
	redialPort := r.wayTo(from, netip.AddrPortFrom(r.route.remote.Addr(), rec.ticket.Port))
	if redialPort.refusal = meansGone; len(rec.addresses) > 0 {
		redialPort.refusal = suggestsGone
	}
	// The listener may just have closed. But on iWARP a firewall may hide the other port.
	listener.delay, listener.refusal = listenerDelay, meansNothing
	if !rec.first.SendsProveArrival() && r.ep.peerDisconnected() {
		listener.delay, listener.refusal = otherCardDelay, suggestsGone
	}
	return []way{redialPort, listener}
}

// otherCards returns the ways from this host's cards to those addresses of the listener's that
// are in their subnets. A peer cannot send this host's requests anywhere else.
func (r *runner) otherCards(own []netip.Prefix, named []netip.Addr) (ways []way) {
	first, port := &r.recovery.first, r.recovery.ticket.Port
	for _, to := range append([]netip.Addr{first.Remote.Addr()}, named...) {
		for _, from := range own {
			if from.Contains(to) && (to != first.Remote.Addr() || from.Addr() != first.Local.Addr()) {
				ways = append(ways, r.wayTo(from.Addr(), netip.AddrPortFrom(to, port)))
			}
		}
	}
	return ways
}

func (r *runner) wayTo(from netip.Addr, to netip.AddrPort) way {
	return way{host: to.Addr(), dial: func(ctx context.Context, opts fabric.Options) (fabric.Endpoint, error) {
		return r.engine.transport.Dial(ctx, netip.AddrPortFrom(from, 0), to, opts)
	}}
}

func overLine(line *tcpline.Line, t tcpline.Transport, purpose tcpline.Purpose) func(context.Context, fabric.Options) (fabric.Endpoint, error) {
	return func(ctx context.Context, opts fabric.Options) (fabric.Endpoint, error) {
		return t.DialOn(ctx, line.Open(purpose), opts)
	}
}

// sleep reports whether d has passed before ctx has ended.
func sleep(ctx context.Context, d time.Duration) bool {
	if d > 0 {
		timer := time.NewTimer(d)
		defer timer.Stop()
		select {
		case <-timer.C:
		case <-ctx.Done():
		}
	}
	return ctx.Err() == nil
}

// keepTrying tries w until ctx ends, as it does once any way has worked.
func (r *runner) keepTrying(ctx context.Context, w way, pause time.Duration) {
	if sleep(ctx, w.delay) {
		bePatient := sync.OnceFunc(func() { go r.tryInTurns(ctx, w, pause, patientTry, &r.engine.patientRedials, func() {}) })
		r.tryInTurns(ctx, w, pause, quickTry, &r.engine.quickRedials, bePatient)
	}
}

func (r *runner) tryInTurns(search context.Context, w way, pause, timeout time.Duration, limiter *hostLimiter, timedOut func()) {
	try := func() {
		if search.Err() != nil {
			return
		}
		ctx, cancel := context.WithTimeout(search, timeout)
		defer cancel()
		if err := r.redial(ctx, search, w); err != nil && search.Err() == nil {
			r.redialFailed(search, w, err)
		}
		if ctx.Err() != nil && search.Err() == nil {
			timedOut()
		}
	}
	for more := true; more; {
		next := time.Now().Add(pause + rand.N(pause)) // so that trunks which have failed together drift apart
		if w.host.IsValid() {
			limiter.do(w.host, try)
		} else {
			try()
		}
		more = sleep(search, time.Until(next))
	}
}

// redial makes a candidate, and moves the trunk to it unless the search has ended.
func (r *runner) redial(ctx, search context.Context, w way) error {
	opts := r.cfg.options()
	opts.ForRedials = true
	raw, err := w.dial(ctx, opts)
	if err != nil {
		return err
	}
	block, err := takeBlock(raw)
	r.mu.Lock()
	defer r.unlock()
	var e *endpoint
	if err == nil {
		e = r.addCandidate(raw, block)
	}
	if e == nil {
		r.withoutLock(func() { discard(raw, block) })
		return err
	}
	err = r.greetAgain(ctx, e)
	if err != nil {
		e.down(err, false)
		return err
	}
	moved := r.moveTo(e, func() uint32 {
		if search.Err() != nil {
			return 0
		}
		return r.recovery.number + 1
	})
	if moved && e.info.Soft && !r.recovery.first.Soft {
		r.startSearch()
	}
	return nil
}

// greetAgain makes the dialer's handshake on a candidate.
func (r *runner) greetAgain(ctx context.Context, e *endpoint) error {
	rec := r.recovery
	if r.memory != nil && !r.memory.Suits(e.info) {
		return errUnsuitable
	}
	rec.epoch++
	request := wire.Redial{Link: e.offer(), Token: rec.ticket.Key.Name(), Epoch: rec.epoch}
	reply, err := e.handshake(ctx, request.Marshal(rec.ticket.Key, wire.Dialer))
	if err != nil {
		return err
	}
	answer, err := wire.ParseRedial(reply, rec.ticket.Key, wire.Acceptor)
	switch {
	case err != nil:
		return err
	case answer.Epoch != request.Epoch:
		return errors.New("the answer is to another redial")
	case e.phase >= draining:
		return e.cause
	}
	e.redial.nonce = answer.Token
	return e.agree(answer.Link)
}

var errUnsuitable = errors.New("remote memory cannot move to an iWARP card")

// redialFailed draws what conclusions it can from the failure of a try.
func (r *runner) redialFailed(search context.Context, w way, err error) {
	r.mu.Lock()
	defer r.unlock()
	if search.Err() != nil {
		return
	}
	rec := r.recovery
	rec.lastTry = err
	if errors.Is(err, syscall.ENOMEM) {
		r.releaseHeld()
	}
	switch {
	case rec.lineWorks || !saysTrunkIsGone(err): // the end of the line will tell
	case w.refusal == meansGone:
		if rec.refusals++; rec.first.SendsProveArrival() || rec.refusals == iwarpRefusals {
			r.stopRecovery(fabric.ErrDisconnected)
		}
	case w.refusal == suggestsGone && rec.goneAt == 0:
		rec.goneAt = r.now() + redialGrace
		r.schedule()
	}
}

// saysTrunkIsGone reports whether a redial has found nothing on the port, or a listener that does not have the trunk.
func saysTrunkIsGone(err error) bool {
	var rejected *fabric.RejectedError
	if !errors.As(err, &rejected) {
		return errors.Is(err, syscall.ECONNREFUSED)
	}
	why, err := wire.ParseRefusal(rejected.Data)
	return err == nil && why == wire.RefusedTrunk
}
