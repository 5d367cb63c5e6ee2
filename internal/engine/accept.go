package engine

import (
	"cmp"
	"container/list"
	"errors"
	"fmt"
	"net/netip"
	"syscall"
	"time"

	"go.uber.org/zap"

	"github.com/rdmanet/rdmanet/internal/engine/trunk"
	"github.com/rdmanet/rdmanet/internal/engine/wire"
	"github.com/rdmanet/rdmanet/internal/transport/fabric"
)

// This file takes a dial as far as Accept, whether it asks for a trunk or for a stream on one.

// A request for a trunk that finds the backlog full waits for a place before anything is
// pinned for it. The dialer's transport would give up in the end, so after requestWait it
// is told to try again. So is one beyond maxWaitingRequests.
const (
	requestWait        = 5 * time.Second
	maxWaitingRequests = 1024
)

// handle refuses a request for a trunk, or starts to admit it.
func (l *Listener) handle(req fabric.Request) {
	if _, isRedial := wire.RedialName(req.Data()); isRedial {
		l.handleRedial(req)
		return
	}
	hello, err := wire.ParseHello(req.Data())
	if err != nil {
		why := wire.RefusedHello
		if errors.As(err, new(wire.VersionError)) {
			why = wire.RefusedVersion
		}
		l.refuse(req, why, protocolError("the dialer", err))
		return
	}
	err = l.checkAddress(req, hello.Loopback)
	if err != nil {
		l.refuse(req, wire.RefusedAddress, err)
		return
	}
	c, admitted := newConn(l.cfg.Logger), make(waitingRequest)
	hasPlace := l.backlog.enter(&c.ticket, admitted)
	l.workers.Go(func() {
		if hasPlace || l.awaitPlace(req, admitted) {
			l.engine.accepts.do(func() { hasPlace = l.accept(req, hello, c) })
		}
		if !hasPlace {
			l.backlog.leave(&c.ticket)
		}
	})
}

// A waitingRequest is closed once the request has a place in the backlog.
type waitingRequest chan struct{}

func (w waitingRequest) admit() { close(w) }

// awaitPlace reports whether req has been admitted. If not, it has been refused.
func (l *Listener) awaitPlace(req fabric.Request, admitted waitingRequest) bool {
	select {
	case l.requests <- struct{}{}:
		defer func() { <-l.requests }()
		select {
		case <-admitted:
			return true
		case <-time.After(requestWait):
		case <-l.ctx.Done():
		}
	default:
	}
	req.Reject(wire.RefusedBacklog.Marshal())
	return false
}

// checkAddress does the filtering that rdma_cm leaves undone: it treats a
// loopback address as a wildcard, and believes what a dialer says of itself.
func (l *Listener) checkAddress(req fabric.Request, loopback netip.Addr) error {
	local, remote := req.Addrs()
	bound, dialled := l.Addr().Addr(), cmp.Or(loopback, local.Addr())
	if (dialled.IsLoopback() || remote.Addr().IsLoopback()) && !req.SameHost() {
		return errors.New("another host claims a loopback address")
	}
	if !fabric.Accepts(bound, l.cfg.V6Only, dialled) {
		return fmt.Errorf("the request is for %v", dialled)
	}
	return nil
}

func (l *Listener) refuse(req fabric.Request, why wire.Refusal, err error) {
	local, remote := req.Addrs()
	req.Reject(why.Marshal())
	l.logRefusal(local, remote, err)
}

func (l *Listener) logRefusal(local, remote netip.AddrPort, err error) {
	if l.ctx.Err() != nil {
		return
	}
	metrics.refused.Add(1)
	l.engine.warnings.add(l.cfg.Logger, "connection not accepted", func() []zap.Field {
		return []zap.Field{zap.Stringer("local", local), zap.Stringer("remote", remote), zap.Error(err)}
	})
}

// accept makes a trunk for req, and reports whether c has become its first stream.
func (l *Listener) accept(req fabric.Request, peer wire.Hello, c *Conn) bool {
	ep, err := req.Open()
	if err != nil {
		why := wire.RefusedResources
		if errors.Is(err, syscall.EMSGSIZE) {
			why = wire.RefusedMTU
		}
		l.refuse(req, why, err)
		return false
	}
	r, err := l.engine.newRunner(ep, l.cfg.Config, l)
	if err != nil {
		l.refuse(req, wire.RefusedResources, err)
		discard(ep, ringBlock{})
		return false
	}
	r.mu.Lock()
	defer r.unlock()
	hello := r.hello()
	r.reportLoopback(peer.Loopback)
	if l.cfg.Guarded { // the request may have come to the listener's own port
		r.info.Local = netip.AddrPortFrom(r.info.Local.Addr(), l.addr.Port())
	}
	r.ports = l.engine.ports.join(portKey{r.info.Local, r.info.Remote.Addr()})
	l.trunks.Store(r, nil)
	err = r.agree(hello, peer)
	port := r.info.Remote.Port()
	if l.cfg.Guarded { // TCP may have given the link's port number to another client
		r.guard, hello.Guarded, port = &guard{port: peer.Port, claims: map[uint32]*claim{}}, true, peer.Port
	}
	r.adopt(c).port = l.engine.ports.take(r.ports, port)
	r.trunk.AddFirst(&c.stream, c.port)
	r.countStream()
	r.dials.entered++
	if err != nil || c.port == 0 {
		r.ep.unlocked(func() { req.Reject(wire.RefusedResources.Marshal()) })
		r.fail(cmp.Or(err, errNoPort))
		return true
	}
	hello.Port = c.port
	if recovers(hello, peer) {
		hello.Ticket = l.addResumable(r)
	}
	r.answer(hello)
	return true
}

// answer makes the acceptor's handshake.
func (r *runner) answer(hello wire.Hello) {
	_, err := r.ep.handshake(r.listener.ctx, hello.Marshal())
	if err != nil {
		r.fail(err)
		return
	}
	r.adoptMeeting()
	if e := r.ep; e.phase == handshaking {
		e.phase, e.startedAt = awaiting, r.now()
		r.startIfHeard()
		r.schedule()
	}
	if r.listener.ctx.Err() != nil { // stopAdmitting may have missed this trunk
		r.retire()
	}
}

// A dialQueue keeps one trunk from taking the whole backlog with dials that it never
// confirms, which Accept could not drain. The runner's lock guards it.
type dialQueue struct {
	entered int       // streams that have gone on to the backlog, and are not confirmed
	waiting list.List // of *Conn: the others, oldest first
}

// backlogShare is the part of a backlog that one trunk's unconfirmed dials may take. A trunk
// to a shared port may have maxUnprovedDials of them before its first proof.
const (
	backlogShare     = 8
	maxUnprovedDials = 16
)

// mayEnterBacklog reports whether the trunk is within its part.
func (r *runner) mayEnterBacklog() bool {
	return r.dials.entered*backlogShare < r.listener.cfg.Backlog && (r.wasProved() || r.dials.entered < maxUnprovedDials)
}

// requested queues the peer's Open.
func (c *Conn) requested() {
	r := c.runner
	r.countStream()
	admitted := r.answersOpen()
	if admitted && r.mayEnterBacklog() {
		c.enterBacklog()
	} else {
		c.queued = r.dials.waiting.PushBack(c)
	}
	if !admitted { // the dialer then makes a new trunk, and so a new proof
		r.trunk.Retire()
	}
}

func (c *Conn) enterBacklog() {
	c.runner.dials.entered++
	hasPlace := c.runner.listener.backlog.enter(&c.ticket, c)
	if hasPlace {
		c.answer()
	}
}

// leaveDialQueue is called when c has been confirmed, or never will be.
func (c *Conn) leaveDialQueue() {
	r, q := c.runner, &c.runner.dials
	if c.queued != nil {
		q.waiting.Remove(c.queued)
		return
	}
	q.entered--
	for q.waiting.Len() > 0 && !r.trunk.IsRetired() && r.mayEnterBacklog() {
		next := q.waiting.Remove(q.waiting.Front()).(*Conn)
		next.queued = nil
		next.enterBacklog()
	}
}

// admit implements waiter.
func (c *Conn) admit() {
	c.runner.mu.Lock()
	defer c.runner.unlock()
	if !c.hasEnded() {
		c.answer()
	}
}

func (c *Conn) answer() {
	c.port = c.runner.engine.ports.take(c.runner.ports, 0)
	c.stream.Accept(c.port)
}

// established hands a stream that the dialer has confirmed to Accept.
func (c *Conn) established() {
	r, l := c.runner, c.runner.listener
	open := c.inUse() && c.isProved() && l.backlog.push(c)
	c.leaveDialQueue()
	if open {
		metrics.accepted.Add(1)
		return
	}
	if !c.isProved() {
		l.logRefusal(r.info.Local, r.info.Remote, errUnproved)
	}
	l.backlog.leave(&c.ticket)
	c.end(trunk.Reset)
}

// brokenOff is called when a stream has ended that the dialer never confirmed.
func (c *Conn) brokenOff() {
	l := c.runner.listener
	l.backlog.leave(&c.ticket)
	c.leaveDialQueue()
	local, remote := c.addrs()
	c.end(trunk.Reset)
	switch outcome, err := c.stream.Outcome(); outcome {
	case trunk.Failed:
		l.logRefusal(local, remote, err)
	case trunk.PeerReset: // a dialer may cancel, which is not worth a warning
		if !l.isShared() { // where it also goes on to another process
			metrics.refused.Add(1)
		}
	}
}
