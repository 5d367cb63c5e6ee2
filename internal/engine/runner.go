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

// A runner runs one trunk, over one endpoint at a time.
type runner struct {
	// These are fixed once the first handshake has ended.
	engine   *Engine
	id       uint64
	cfg      Config
	callers  *poller.Callers
	info     fabric.Info      // of the first link, with the addresses that the application sees
	listener *Listener        // nil at the dialer
	route    route            // at the dialer
	ports    *portSet         // at the listener
	prover   *prover          // at the dialer of a guarded listener
	guard    *guard           // at a guarded listener
	recovery *recovery        // nil if the trunk cannot outlive its link
	memory   *onesided.Memory // nil without remote memory

	leftPool bool // the pool's lock guards it

	// mu guards the rest, and the trunk's Conns and endpoints. It is taken before a listener's locks.
	mu         sync.Mutex
	ep         *endpoint  // the present one, or during an outage the last
	link       *link.Link // of ep
	sentAtExit int        // as ep's info gives it
	trunk      *trunk.Trunk
	memoryOn   *endpoint // that remote memory is registered with, or nil

	life        lifetime
	timer       runnerTimer
	keepAlives  keepAlives
	closers     map[*Conn]struct{} // whose Close waits
	dials       dialQueue          // at the listener
	completions uint64

	readSpins, writeSpins poller.Backoff // whether spinning pays
}

var lastTrunkID atomic.Uint64

// newRunner takes a block of memory for raw and queues the first receives. If it
// fails, the caller still owns raw.
func (e *Engine) newRunner(raw fabric.Endpoint, cfg Config, l *Listener) (*runner, error) {
	block, err := takeBlock(raw)
	if err != nil {
		return nil, err
	}
	r := &runner{engine: e, id: lastTrunkID.Add(1), cfg: cfg, listener: l, closers: map[*Conn]struct{}{}}
	r.ep = r.newEndpoint(raw, block)
	r.callers, r.link, r.info = r.ep.member.Callers, r.ep.link, r.ep.info
	r.trunk = trunk.New(trunk.Config{
		Link: r.link, Dialer: l == nil, Now: r.callers.Now, Window: cfg.Window, Windows: cfg.Windows,
		NewStream:   func() *trunk.Stream { return &r.adopt(newConn(cfg.Logger)).stream },
		ReceiveNote: r.receiveNote,
	})
	r.keepAlives.init(cfg)
	metrics.trunks.Add(1)
	e.runners.Store(r, nil)
	return r, nil
}

func (r *runner) now() time.Duration { return r.callers.Now() }

// unlock does whatever has come due, and releases the lock.
func (r *runner) unlock() {
	r.flush()
	r.mu.Unlock()
}

func (r *runner) flush() {
	if r.ep.phase == connected || r.trunk.IsSuspended() {
		r.posted(r.trunk.Flush())
	}
	if len(r.life.released) > 0 {
		r.closeUnused()
	}
}

// posted follows each call of the trunk's that posts, and takes its result.
func (r *runner) posted(err error) {
	if err != nil {
		r.ep.abort(err)
	}
	if r.trunk.TimersChanged() {
		r.schedule()
	}
}

// startIfHeard starts an acceptor once the dialer's first message has come.
func (r *runner) startIfHeard() {
	if r.ep.phase == awaiting && r.link.Heard() {
		r.ep.start()
		r.schedule()
		r.nameAddresses()
	}
}

// receiveNote handles the frames that the trunk leaves to its owner.
func (r *runner) receiveNote(f wire.Frame) error {
	isDialer := r.listener == nil
	switch {
	case f.Type == wire.Resume && r.ep.redial != nil && !r.ep.redial.resumed:
		return r.receiveResume(&f)
	case f.Type == wire.Address && isDialer && r.recovery != nil:
		return r.recovery.addAddress(&f)
	case f.Type >= wire.Resume:
		return fmt.Errorf("frame of type %d out of turn", f.Type)
	case r.prover != nil:
		return r.prover.receive(&f)
	case r.guard != nil && f.Type == wire.Announce:
		return r.announced(f.Announcement())
	}
	return fmt.Errorf("frame of type %d, which belongs to no proof", f.Type)
}

// frameError returns the cause with which an error in the handling of a frame ends the trunk.
func frameError(err error) error {
	if errors.Is(err, trunk.ErrCannotResend) {
		return fabric.Failure(syscall.ECONNABORTED, err.Error())
	}
	return fabric.Failure(syscall.EPROTO, err.Error())
}
