package sim

import (
	"net/netip"
	"slices"
	"syscall"
	"time"

	"github.com/rdmanet/rdmanet/internal/transport/fabric"
)

// garbage stands in a field that a device leaves undefined.
const garbage = 0x5a5a5a5a

// An endpoint is a queue pair. Network.mu guards it.
type endpoint struct {
	net     *Network
	info    fabric.Info
	opts    fabric.Options
	request *request // nil on the dialer
	peer    *endpoint
	down    func(error)
	queue   *queue
	domain  *fabric.Domain

	recvs       []fabric.Recv // from nextRecv on
	nextRecv    int
	outstanding [groups][]uint64 // IDs in the send queue that have not completed
	inQueue     [groups]int      // requests that polling has not freed
	unsignalled [groups]int      // completed since the last signalled one
	heard       bool             // a message has arrived
	linkFree    time.Time        // when the last request will have left

	// In Instant mode, only events is used.
	wire, received, events lane
	completed              [groups]lane

	registered                       int
	broken, removed, stopped, closed bool
	overrun                          bool // it reports nothing more
	jammed                           bool // a request has been lost, and so are all behind it
	ackLost                          bool // and so no later push completes
	toldPeer                         bool
}

// A group is a kind of request that completes in order.
type group uint8

const (
	pushes group = iota // sends and writes
	pulls               // reads and atomics
	groups
)

func groupOf(op fabric.Op) group {
	if op == fabric.OpSend || op == fabric.OpWrite {
		return pushes
	}
	return pulls
}

func (n *Network) open(local, remote netip.AddrPort, opts fabric.Options, r *request) (fabric.Endpoint, error) {
	if err := n.fault(CallOpen); err != nil {
		return nil, err
	}
	l := lane{net: n}
	e := &endpoint{
		net: n, opts: opts, request: r, queue: n.queueFor(r == nil), domain: n.chooseDomain(opts.OwnDomain),
		info: fabric.Info{
			Local: local, Remote: remote, Device: "sim0", Rate: n.cfg.Rate, MaxInline: n.cfg.MaxInline,
			ReadDepth: n.cfg.ReadDepth, Atomics: !n.cfg.NoAtomics, ReadsNeedRemoteWrite: n.cfg.ReadsNeedRemoteWrite,
		},
		wire: l, received: l, events: l, completed: [groups]lane{l, l},
	}
	if n.cfg.ProbeTargets {
		e.info.ProbeTarget = fabric.ProbeTarget{Key: n.spareKey, Addr: address(n.spare)}
	}
	n.endpoints = append(n.endpoints, e)
	return e, nil
}

func (e *endpoint) Info() fabric.Info                 { return e.info }
func (e *endpoint) Pools() (rings, slots fabric.Pool) { return &e.net.rings, &e.net.slots }

func (e *endpoint) Queue() fabric.CompletionQueue { return e.queue }

func (e *endpoint) Probe(target fabric.ProbeTarget) (fabric.Send, error) {
	probe := fabric.Send{Op: fabric.OpRead, Signaled: true, RemoteKey: 1}
	if target.Key != 0 {
		probe.RemoteKey, probe.Addr, probe.Buf, probe.Key = target.Key, target.Addr, e.net.spare, e.net.spareKey
	}
	return probe, nil
}

func (e *endpoint) FirstArrival() {
	e.net.mu.Lock()
	defer e.net.mu.Unlock()
	if e.request == nil || !e.heard {
		_ = e.net.violate("FirstArrival on a dialer, or before anything has arrived")
	}
}

func (e *endpoint) Post(b *fabric.Batch) error {
	e.net.mu.Lock()
	defer e.net.mu.Unlock()
	if e.stopped {
		return e.net.violate("Post after Stop")
	}
	if err := e.net.fault(CallPost); err != nil {
		return err
	}
	if e.broken {
		return nil // as on siw, such work never completes
	}
	if len(b.Recvs) > 0 {
		e.recvs = append(e.recvs[:copy(e.recvs, e.recvs[e.nextRecv:])], b.Recvs...)
		if e.nextRecv = 0; len(e.recvs) > e.opts.RecvDepth {
			return e.net.violate("receive queue overflows")
		}
	}
	for i := range b.Sends {
		if e.net.cfg.Mode == Instant {
			e.runNow(&b.Sends[i])
		} else if err := e.enqueue(b.Sends[i]); err != nil {
			return err
		}
	}
	return nil
}

// push makes a completion visible.
func (e *endpoint) push(id uint64, length int, err error, g group, frees int) {
	if !e.overrun {
		e.queue.push(entry{fabric.Completion{ID: id, Len: length, Err: err}, e, g, frees})
	}
}

// pushLater is push from a lane, of a completion that frees no room.
func (e *endpoint) pushLater(l *lane, id uint64, length int, err error) {
	if e.net.cfg.Mode == Instant {
		e.push(id, length, err, pushes, 0)
	} else {
		l.add(0, func() { e.push(id, length, err, pushes, 0) })
	}
}

// disconnect breaks e, and tells its owner.
func (e *endpoint) disconnect(err error) {
	if e.broken {
		return
	}
	e.broken = true
	if e.net.cfg.Retries == 0 || e.info.ReadsNeedRemoteWrite {
		e.tellPeer()
	}
	e.tellDown(err)
	if e.removed {
		return
	}
	for _, r := range e.recvs[e.nextRecv:] {
		e.pushLater(&e.received, r.ID, garbage, fabric.ErrFlushed)
	}
	for g, ids := range e.outstanding {
		for _, id := range ids {
			e.pushLater(&e.completed[g], id, garbage, fabric.ErrFlushed)
		}
	}
}

// tellPeer sends the disconnect, which may be lost.
func (e *endpoint) tellPeer() {
	if peer := e.peer; peer != nil && !e.net.cut && !e.toldPeer {
		peer.events.add(e.net.cfg.Delay, func() { peer.disconnect(fabric.ErrDisconnected) })
	}
	e.toldPeer = true
}

var errUnanswered = fabric.Failure(syscall.ETIMEDOUT, "the simulated peer does not answer")

// jam notes that a request of e's has been lost.
func (e *endpoint) jam() {
	if n := e.net; !e.jammed && !e.broken && n.cfg.Retries > 0 {
		time.AfterFunc(n.cfg.Retries, func() {
			n.mu.Lock()
			defer n.mu.Unlock()
			e.disconnect(errUnanswered)
		})
	}
	e.jammed = true
}

func (e *endpoint) tellDown(err error) {
	e.events.add(0, func() {
		if e.queue.paused {
			e.queue.missed = append(e.queue.missed, func() { e.tellDown(err) })
		} else if !e.stopped {
			e.net.unlocked(func() { e.down(err) })
		}
	})
}

func (e *endpoint) Abort(cause error) {
	e.net.mu.Lock()
	defer e.net.mu.Unlock()
	if e.stopped || e.down == nil {
		_ = e.net.violate("Abort before Handshake or after Stop")
	}
	e.disconnect(cause)
}

func (e *endpoint) Stop() {
	n := e.net
	n.mu.Lock()
	defer n.mu.Unlock()
	if e.stopped {
		_ = n.violate("second Stop")
	}
	for _, r := range e.recvs[e.nextRecv:] {
		if !e.broken {
			_ = e.checkLocal(r.Buf, r.Key, 0)
		}
	}
	e.stopped = true
	e.disconnect(nil)
	e.tellPeer()
	if e.request != nil {
		e.request.answer(nil, &fabric.RejectedError{})
	}
}

func (e *endpoint) Close() {
	n := e.net
	n.mu.Lock()
	defer n.mu.Unlock()
	if !e.stopped || e.closed || e.registered > 0 {
		_ = n.violate("Close out of turn, or with %d registrations", e.registered)
	}
	e.closed = true
	n.endpoints = slices.DeleteFunc(n.endpoints, func(other *endpoint) bool { return other == e })
	n.closeIfUnused(e.domain)
}
