package engine

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/rdmanet/rdmanet/internal/engine/link"
	"github.com/rdmanet/rdmanet/internal/engine/onesided"
	"github.com/rdmanet/rdmanet/internal/engine/poller"
	"github.com/rdmanet/rdmanet/internal/engine/trunk"
	"github.com/rdmanet/rdmanet/internal/engine/wire"
	"github.com/rdmanet/rdmanet/internal/transport/fabric"
)

// A phase is how much of a runner's endpoint is in use. It only ever rises.
type phase uint8

const (
	handshaking phase = iota
	awaiting          // an acceptor has answered, and may not send before it has received
	connected
	draining // the link is down; the last arrivals are being collected
	finished // the streams have ended, and the endpoint is being stopped
	released // only slots on loan keep the endpoint open
	closed
)

// A runner runs one trunk over one endpoint.
type runner struct {
	// These are fixed once the handshake has ended.
	engine   *Engine
	id       uint64
	cfg      Config
	ep       fabric.Endpoint
	member   *poller.Member
	listener *Listener // nil at the dialer
	route    route     // at the dialer
	ports    *portSet  // at the listener
	prover   *prover   // at the dialer of a guarded listener
	guard    *guard    // at a guarded listener

	leftPool bool // the pool's lock guards it

	// mu guards the rest, and the trunk's Conns. It is taken before a listener's locks.
	mu         sync.Mutex
	info       fabric.Info // with the addresses that the application sees
	phase      phase
	link       *link.Link
	trunk      *trunk.Trunk
	memory     *onesided.Memory // nil without remote memory
	peerSoft   bool
	sentAtExit int // as info gives it

	life        lifetime
	timer       runnerTimer
	keepAlives  keepAlives
	closers     map[*Conn]struct{} // whose Close waits
	dials       dialQueue          // at the listener
	completions uint64

	readSpins, writeSpins poller.Backoff // whether spinning pays
}

var lastTrunkID atomic.Uint64

// newRunner takes a block of memory for ep and queues the first receives. If it
// fails, the caller still owns ep.
func (e *Engine) newRunner(ep fabric.Endpoint, cfg Config, l *Listener) (*runner, error) {
	blocks, _ := ep.Pools()
	block, key, err := blocks.Get()
	if err != nil {
		return nil, err
	}
	r := &runner{engine: e, id: lastTrunkID.Add(1), cfg: cfg, ep: ep, info: ep.Info(), listener: l, closers: map[*Conn]struct{}{}}
	opts := cfg.options()
	r.member = poller.Of(ep.Queue(), poller.Options{Private: r.info.Soft, Yield: e.yield}).Join(poller.MemberConfig{
		Lock: &r.mu, Handler: (*handler)(r), Depth: opts.SendDepth + opts.RecvDepth, Spin: cfg.Spin,
	})
	r.link = link.New(link.Config{
		Endpoint: ep, Block: block, Key: key, Tag: r.member.Tag(), Budget: &e.budget, Slots: cfg.Slots, SlotSize: cfg.SlotSize,
	})
	r.trunk = trunk.New(trunk.Config{
		Link: r.link, Dialer: l == nil, Now: r.member.Now, Window: cfg.Window, Windows: cfg.Windows,
		NewStream:    func() *trunk.Stream { return &r.adopt(newConn(cfg.Logger)).stream },
		ReceiveProof: r.receiveProof,
	})
	r.keepAlives.init(cfg)
	metrics.trunks.Add(1)
	e.runners.Store(r, nil)
	return r, nil
}

func (r *runner) now() time.Duration { return r.member.Now() }

// unlock does whatever has come due, and releases the lock.
func (r *runner) unlock() {
	r.flush()
	r.mu.Unlock()
}

func (r *runner) flush() {
	switch r.phase {
	case connected:
		r.posted(r.trunk.Flush())
	case released:
		r.closeIfUnused()
	}
}

// posted follows each call of the trunk's that posts, and takes its result.
func (r *runner) posted(err error) {
	if err != nil {
		r.abort(err)
	}
	if r.trunk.TimersChanged() {
		r.schedule()
	}
}

// unlocked runs f without the lock, and keeps the endpoint from being stopped meanwhile.
func (r *runner) unlocked(f func()) {
	r.life.users++
	r.mu.Unlock()
	f()
	r.mu.Lock()
	r.life.users--
	r.life.usersLeft.Wake()
}

// start lets messages flow.
func (r *runner) start() {
	r.phase, r.life.startedAt = connected, r.now()
	r.sentAtExit = r.info.SentAtExit()
	r.link.Start(r.info)
	r.schedule()
}

// handler is a runner as its poller and its remote memory see it. They call these
// methods with the lock held.
type handler runner

func (h *handler) Complete(done []fabric.Completion, now time.Duration) {
	r := (*runner)(h)
	r.completions += uint64(len(done))
	if r.phase == handshaking && r.listener == nil && done[0].Err == nil {
		r.fail(fabric.Failure(syscall.EPROTO, "the listener has sent before it has received"))
	}
	for i := 0; i < len(done) && r.phase < finished; i++ {
		if done[i].Err != nil {
			r.requestFailed(&done[i])
			continue
		}
		err := r.trunk.Complete(&done[i], now)
		if err != nil {
			r.fail(fabric.Failure(syscall.EPROTO, err.Error()))
		}
	}
	r.startIfHeard()
	if r.trunk.PeerSaidBye() {
		r.finish()
	}
	r.trunk.Relieve()
	r.flush()
}

func (h *handler) Flush()              { (*runner)(h).flush() }
func (h *handler) Unlocked(f func())   { (*runner)(h).unlocked(f) }
func (h *handler) Abort(err error)     { (*runner)(h).abort(err) }
func (h *handler) ProbesInFlight() int { return h.link.ProbesInFlight() }

func (r *runner) receiveProof(f wire.Frame) error {
	switch {
	case r.prover != nil:
		return r.prover.receive(&f)
	case r.guard != nil && f.Type == wire.Announce:
		return r.announced(f.Announcement())
	}
	return fmt.Errorf("frame of type %d, which belongs to no proof", f.Type)
}

// startIfHeard starts an acceptor once the dialer's first message has come.
func (r *runner) startIfHeard() {
	if r.phase == awaiting && r.link.Heard() {
		r.ep.FirstArrival()
		r.start()
	}
}

func (r *runner) requestFailed(done *fabric.Completion) {
	kind, err := link.KindOf(done.ID), done.Err
	if kind == link.KindMessage {
		// When a process dies, Linux frees its newest objects first, so its slots may go
		// before its queue pair. A message that arrives in between finds no buffer.
		if errors.Is(err, fabric.ErrPeerFault) {
			err = fabric.ErrDisconnected
		}
		r.link.MessageFailed(done.ID)
		r.trunk.NotifyLeaving()
	}
	// On iWARP a failed request also closes the connection, and that event may have come first.
	if errors.Is(r.life.cause, fabric.ErrDisconnected) && !errors.Is(err, fabric.ErrFlushed) {
		r.life.cause = err
	}
	r.down(err, kind == link.KindReceive)
}
