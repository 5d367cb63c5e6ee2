package engine

import (
	"context"
	"errors"
	"syscall"
	"time"

	"github.com/rdmanet/rdmanet/internal/engine/link"
	"github.com/rdmanet/rdmanet/internal/engine/poller"
	"github.com/rdmanet/rdmanet/internal/engine/wire"
	"github.com/rdmanet/rdmanet/internal/transport/fabric"
)

// A phase is how much of an endpoint is in use. It only ever rises.
type phase uint8

const (
	handshaking phase = iota
	awaiting          // an acceptor has answered, and may not send before it has received
	connected
	draining // the link is down; the last arrivals are being collected
	detached // the trunk takes nothing more from it, and it is to be stopped
	released // only slots on loan keep it open
)

// An endpoint is a transport's endpoint, with the link that runs on it. It is its runner's
// present one, an earlier one, or a candidate: the result of a redial that the trunk has yet to move to.
type endpoint struct {
	// These never change.
	raw    fabric.Endpoint
	runner *runner
	member *poller.Member
	link   *link.Link

	// The runner's lock guards the rest.
	info      fabric.Info
	phase     phase
	peerSoft  bool
	atomics   bool          // both ends have them, and of the same kind
	startedAt time.Duration // when messages began to flow, or the handshake was answered
	redial    *redialState  // nil for the trunk's first

	linkEnd
	regionWriters map[*Conn]uint64 // calls of WriteRegion that wait for it, each with its last message
}

// A ringBlock is an endpoint's own registered memory. Getting one may block.
type ringBlock struct {
	bytes []byte
	key   uint32
}

func takeBlock(raw fabric.Endpoint) (b ringBlock, err error) {
	blocks, _ := raw.Pools()
	b.bytes, b.key, err = blocks.Get()
	return b, err
}

// newEndpoint takes over raw and block, and queues the first receives. The lock is held,
// unless r is new.
func (r *runner) newEndpoint(raw fabric.Endpoint, block ringBlock) *endpoint {
	e := &endpoint{raw: raw, runner: r, info: raw.Info()}
	opts := r.cfg.options()
	e.member = poller.Of(raw.Queue(), poller.Options{Private: e.info.Soft, Yield: r.engine.yield}).Join(poller.MemberConfig{
		Handler: (*handler)(e), Depth: opts.SendDepth + opts.RecvDepth, Callers: r.callers, Lock: &r.mu, Spin: r.cfg.Spin,
	})
	e.link = link.New(link.Config{
		Endpoint: raw, Block: block.bytes, Key: block.key, Tag: e.member.Tag(),
		Budget: &r.engine.budget, Slots: r.cfg.Slots, SlotSize: r.cfg.SlotSize,
	})
	r.life.openEndpoints++
	r.life.running.Add(1)
	return e
}

// unlocked runs f without the lock, and keeps e from being stopped meanwhile.
func (e *endpoint) unlocked(f func()) {
	e.users++
	e.runner.mu.Unlock()
	f()
	e.runner.mu.Lock()
	e.users--
	e.usersLeft.Wake()
}

// offer returns the part of a hello that describes the link. It grants the receives queued so far.
func (e *endpoint) offer() wire.Hello {
	h := wire.Hello{Soft: e.info.Soft, Beacon: e.info.ProbeTarget, ReadDepth: e.info.ReadDepth}
	h.Slots, h.SlotSize = e.link.FirstGrant()
	if e.info.Atomics && e.runner.cfg.RemoteMemory {
		h.Features = wire.Atomics
	}
	return h
}

// handshake posts the first receives, and sends data.
func (e *endpoint) handshake(ctx context.Context, data []byte) (reply []byte, err error) {
	_, err = e.link.Post()
	if err != nil {
		return nil, err
	}
	e.unlocked(func() { reply, err = e.raw.Handshake(ctx, data, e.transportDown) })
	e.info = e.raw.Info()
	return reply, err
}

// agree takes in the peer's offer.
func (e *endpoint) agree(theirs wire.Hello) error {
	if raw, ok := e.raw.(fabric.ReadDepthNegotiator); ok {
		e.info.ReadDepth = raw.PeerReadDepth(theirs.ReadDepth)
	}
	// A device's atomics need not be those of RFC 7306, which soft has.
	e.peerSoft, e.atomics = theirs.Soft, e.info.Atomics && theirs.Features&wire.Atomics != 0 && e.info.Soft == theirs.Soft
	return e.link.Agree(theirs)
}

// start lets messages flow on the runner's present endpoint.
func (e *endpoint) start() {
	r := e.runner
	e.phase, e.startedAt = connected, r.now()
	r.sentAtExit = e.info.SentAtExit()
	e.link.Start(e.info)
	if r.listener == nil {
		e.link.StartNudging(e.startedAt)
	} else {
		e.raw.FirstArrival()
	}
}

// handler is an endpoint as its poller and its remote memory see it. They call these
// methods with the lock held.
type handler endpoint

func (h *handler) Complete(done []fabric.Completion, now time.Duration) {
	e := (*endpoint)(h)
	r := e.runner
	if e != r.ep {
		e.completeCandidate(done, now)
		return
	}
	r.completions += uint64(len(done))
	if e.phase == handshaking && r.listener == nil && done[0].Err == nil {
		r.fail(fabric.Failure(syscall.EPROTO, "the listener has sent before it has received"))
	}
	for i := 0; i < len(done) && e.phase < detached; i++ {
		if done[i].Err != nil {
			e.requestFailed(&done[i])
			continue
		}
		err := r.trunk.Complete(&done[i], now)
		if err != nil {
			r.fail(frameError(err))
		}
	}
	r.startIfHeard()
	if r.trunk.PeerSaidBye() {
		r.answerBye(now)
	}
	if len(e.regionWriters) > 0 {
		e.wakeRegionWriters()
	}
	r.trunk.Relieve()
	r.flush()
}

func (h *handler) Flush()              { h.runner.flush() }
func (h *handler) Unlocked(f func())   { (*endpoint)(h).unlocked(f) }
func (h *handler) Abort(err error)     { (*endpoint)(h).abort(err) }
func (h *handler) Fail(err error)      { h.runner.failMemory((*endpoint)(h), err) }
func (h *handler) ProbesInFlight() int { return h.link.ProbesInFlight() }

func (h *handler) Probe() {
	h.link.Probe()
	h.runner.flush()
}

func (e *endpoint) requestFailed(done *fabric.Completion) {
	kind, err := link.KindOf(done.ID), done.Err
	if kind == link.KindMessage {
		// When a process dies, Linux frees its newest objects first, so its slots may go
		// before its queue pair. A message that arrives in between finds no buffer.
		if errors.Is(err, fabric.ErrPeerFault) {
			err = fabric.ErrDisconnected
		}
		e.link.MessageFailed(done.ID)
		e.runner.trunk.NotifyLeaving()
	}
	// On iWARP a failed request also closes the connection, and that event may have come first.
	if errors.Is(e.cause, fabric.ErrDisconnected) && !errors.Is(err, fabric.ErrFlushed) {
		e.cause = err
	}
	e.down(err, kind == link.KindReceive)
}
