package engine

import (
	"context"
	"errors"
	"net/netip"
	"time"

	"github.com/rdmanet/rdmanet/internal/engine/link"
	"github.com/rdmanet/rdmanet/internal/engine/wire"
	"github.com/rdmanet/rdmanet/internal/transport/fabric"
	"github.com/rdmanet/rdmanet/internal/transport/tcpline"
)

// This file is the listener's side of a redial.
//
// A trunk outlives its listener, whose port another process may then take, and it may have to
// move to a card that the listener is not bound to. So a listener on rdma_cm has a second port,
// on all addresses, that takes redials and stays open for as long as its trunks do. It takes nothing
// else, unless the listener shares its TCP port with other processes.

// maxExpected is how many redials for one trunk are answered at once.
const maxExpected = 16

// openRedialPort is called before the listener serves.
func (l *Listener) openRedialPort(opts fabric.Options) (err error) {
	l.redialUsers.Store(1)
	if _, onTCP := l.engine.transport.(tcpline.Transport); onTCP || l.cfg.OutageTimeout < 0 && !l.cfg.Guarded {
		return nil
	}
	opts.V6Only, opts.ForRedials = false, true
	l.redialPort, err = l.engine.transport.Listen(netip.AddrPortFrom(netip.IPv6Unspecified(), 0), opts)
	if err != nil {
		return err
	}
	go func() {
		for req, err := l.redialPort.Next(); err == nil; req, err = l.redialPort.Next() {
			l.handleOnRedialPort(req)
		}
	}()
	return nil
}

// leaveRedialPort is called once for the listener, and once for each trunk that has got a ticket.
func (l *Listener) leaveRedialPort() {
	if l.redialUsers.Add(-1) == 0 && l.redialPort != nil {
		_ = l.redialPort.Close() // the port is free either way
	}
}

// addResumable lets redials find r, and returns its ticket. The listener's Close waits for the caller.
func (l *Listener) addResumable(r *runner) wire.Ticket {
	ticket := wire.Ticket{Key: wire.NewKey()}
	if l.redialPort != nil {
		ticket.Port = l.redialPort.Addr().Port()
	}
	r.enableRecovery(ticket)
	l.redialUsers.Add(1)
	l.engine.resumable.Store(ticket.Key.Name(), r)
	return ticket
}

func (l *Listener) forgetResumable(r *runner) {
	l.engine.resumable.Delete(r.recovery.ticket.Key.Name())
	l.leaveRedialPort()
}

// nameAddresses tells the dialer, in the background, at which other addresses it can redial.
func (r *runner) nameAddresses() {
	multihomed, ok := r.engine.transport.(fabric.Multihomed)
	if !ok || r.recovery == nil {
		return
	}
	go func() {
		own, first := multihomed.Subnets(), r.recovery.first.Local.Addr()
		r.mu.Lock()
		defer r.unlock()
		named := 0
		for _, subnet := range own {
			if ip := subnet.Addr(); ip != first && ip.Is4() == first.Is4() && named < maxAddresses {
				body := ip.As16()
				r.trunk.SendNote(wire.Address, body[:])
				named++
			}
		}
	}()
}

// handleRedial refuses a redial, or starts to answer it. It may be for a trunk of an earlier
// listener on the same port.
func (l *Listener) handleRedial(req fabric.Request) {
	name, _ := wire.RedialName(req.Data())
	found, _ := l.engine.resumable.Load(name)
	if r, ok := found.(*runner); ok && r.cfg.RemoteMemory == l.cfg.RemoteMemory { // which decides what req opens
		r.handleRedial(req, true)
	} else {
		req.Reject(wire.RefusedTrunk.Marshal())
	}
}

// handleRedial is the listener's, for a request that names r. One that needs no card waits for no other.
func (r *runner) handleRedial(req fabric.Request, needsCard bool) {
	redial, why := r.admitRedial(req.Data())
	if why != 0 {
		req.Reject(why.Marshal())
		return
	}
	go func() {
		var e *endpoint
		if answer := func() { e = r.answerRedial(req, redial) }; needsCard {
			r.engine.accepts.do(answer)
		} else {
			answer()
		}
		if e != nil {
			timeout := time.NewTimer(openTimeout)
			defer timeout.Stop()
			select {
			case <-e.redial.decided:
			case <-timeout.C:
			}
		}
		r.mu.Lock()
		defer r.unlock()
		r.endRedial(e)
	}()
}

// endRedial moves the trunk to the candidate e, or drops it. e is nil if none could be made.
func (r *runner) endRedial(e *endpoint) {
	rec, brokenOff := r.recovery, e == nil || e.peerDisconnected()
	if e != nil {
		r.followDialer(e)
	}
	// The dialer may have been killed in the middle of its redial.
	if rec.expected--; brokenOff && rec.expected == 0 && !rec.lineWorks && r.ep.peerDisconnected() {
		rec.goneAt = r.now() + redialGrace
		r.schedule()
	}
}

// admitRedial checks a request. One that is forged or repeated changes nothing.
func (r *runner) admitRedial(data []byte) (redial wire.Redial, why wire.Refusal) {
	rec := r.recovery
	redial, err := wire.ParseRedial(data, rec.ticket.Key, wire.Dialer)
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case err != nil || rec.ruledOut || r.life.ended || !r.wasProved():
		return redial, wire.RefusedTrunk
	case redial.Epoch <= rec.epoch || rec.expected == maxExpected:
		return redial, wire.RefusedBacklog // an honest one may have been overtaken
	}
	rec.epoch, rec.goneAt = redial.Epoch, 0
	rec.expected++
	return redial, 0
}

// answerRedial makes the acceptor's handshake, and returns the candidate or nil.
func (r *runner) answerRedial(req fabric.Request, redial wire.Redial) *endpoint {
	raw, err := req.Open()
	if err != nil {
		req.Reject(wire.RefusedResources.Marshal())
		return nil
	}
	block, err := takeBlock(raw)
	r.mu.Lock()
	defer r.unlock()
	var e *endpoint
	if err == nil && (r.memory == nil || r.memory.Suits(raw.Info())) {
		e = r.addCandidate(raw, block)
	}
	if e == nil {
		r.withoutLock(func() {
			req.Reject(wire.RefusedResources.Marshal())
			discard(raw, block)
		})
		return nil
	}
	e.redial.nonce = wire.NewNonce()
	answer := wire.Redial{Link: e.offer(), Token: e.redial.nonce, Epoch: redial.Epoch}
	err = e.agree(redial.Link)
	if err == nil {
		ctx, cancel := context.WithTimeout(r.recovery.ctx, openTimeout)
		defer cancel()
		_, err = e.handshake(ctx, answer.Marshal(r.recovery.ticket.Key, wire.Acceptor))
	}
	if err != nil {
		e.down(err, false)
	}
	return e
}

// completeCandidate handles the completions of an endpoint that is not the present one. The
// only one that is in order is that of the dialer's Resume.
func (e *endpoint) completeCandidate(done []fabric.Completion, now time.Duration) {
	for i := 0; i < len(done) && e.phase < detached; i++ {
		err := done[i].Err
		if err == nil {
			err = e.receiveResume(&done[i], now)
		}
		if err != nil {
			e.down(err, false)
		}
	}
}

func (e *endpoint) receiveResume(done *fabric.Completion, now time.Duration) error {
	r, state := e.runner, e.redial
	if r.listener == nil || state.resumed || link.KindOf(done.ID) != link.KindReceive {
		return errNoResume
	}
	frames, err := e.link.Receive(done.Len, now)
	defer e.link.Recycle()
	var f wire.Frame
	if err == nil {
		frames, err = f.Parse(frames)
	}
	if err != nil || f.Type != wire.Resume || len(frames) > 0 {
		return errNoResume
	}
	state.resume, err = f.Resumption(r.recovery.ticket.Key, wire.Dialer, state.nonce)
	if state.resumed = err == nil; state.resumed {
		close(state.decided)
	}
	return err
}

var errNoResume = errors.New("a new link does not start with Resume")

// followDialer moves the trunk to e if the dialer has chosen that, and no later link since.
func (r *runner) followDialer(e *endpoint) {
	state := e.redial
	if !state.resumed {
		e.member.Drain() // Resume may be lying in the queue
	}
	moved := r.moveTo(e, func() uint32 {
		if !state.resumed || state.resume.Link <= r.recovery.number {
			return 0
		}
		return state.resume.Link
	})
	if !moved {
		return
	}
	err := r.resume(state.resume.Received)
	if err != nil {
		r.fail(frameError(err))
	}
}
