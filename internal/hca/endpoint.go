package hca

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"syscall"

	"github.com/rdmanet/rdmanet/cm"
	"github.com/rdmanet/rdmanet/internal/fabric"
	"github.com/rdmanet/rdmanet/internal/verbs"
)

// portAttempts bounds a dialer's search for a port that TCP has free too.
const portAttempts = 32

type endpoint struct {
	// These are fixed before the endpoint is handed out.
	qp           *verbs.QP
	qpBytes      int64       // the memory that qp pins
	room         reservation // for qp's completions
	device       *device
	domain       *domain
	dialer       bool
	resolveAgain func(context.Context) (*cm.ID, error) // set if the port may turn out to be TCP's

	reportDown func(error) // Handshake's down; set before the device knows of the endpoint

	mu             sync.Mutex // guards the rest, and keeps Flush apart from Destroy
	id             *cm.ID
	info           fabric.Info
	connectPending bool // the kernel may still be connecting, and would keep Stop and Close waiting
	ended          bool // by end or Stop
	stopped        bool // Stop has begun, so the queue pair may be gone
	depthUnknown   bool // the driver has not reported the peer's read depth
}

// newEndpoint builds the queues of id. On success the endpoint owns id.
func newEndpoint(id *cm.ID, opts fabric.Options) (*endpoint, error) {
	raw := verbs.IDOf(id.Handle())
	local, remote := id.Addrs()
	d, err := acquireDevice(raw.Context(), local.Addr())
	if err != nil {
		return nil, err
	}
	e := &endpoint{id: id, device: d, domain: d.shared}
	if err := e.build(raw, opts); err != nil {
		e.releaseDevice()
		return nil, err
	}
	port, _ := raw.Port() // the rate may stay unknown
	e.info = fabric.Info{
		Local:                local,
		Remote:               remote,
		ProbeTarget:          e.info.ProbeTarget,
		Device:               d.Name(),
		Rate:                 port.Rate,
		MaxInline:            e.qp.MaxInline,
		ReadDepth:            max(1, min(d.Limits.ReadDepth, fabric.MaxReadDepth)),
		Atomics:              d.Limits.Atomics,
		ReadsNeedRemoteWrite: d.IWARP(),
	}
	return e, nil
}

func (e *endpoint) build(raw verbs.ID, opts fabric.Options) (err error) {
	d := e.device
	if depth := max(opts.SendDepth, opts.RecvDepth); depth > d.Limits.QueueDepth {
		return fabric.Failure(syscall.EINVAL, fmt.Sprintf("a queue of %s holds %d requests, not %d", d.Name(), d.Limits.QueueDepth, depth))
	}
	if opts.OwnDomain {
		own, err := newDomain(d.Device)
		if err != nil {
			return err
		}
		e.domain = own
	}
	if d.Limits.Driver == verbs.SIW {
		// When siw is busy, it answers an empty read with the buffer of whatever
		// it sent last, which ends the connection.
		_, reg, err := e.domain.probeTarget.get(e.domain, fabric.RemoteRead)
		if err != nil {
			return err
		}
		e.info.ProbeTarget = fabric.ProbeTarget{Key: reg.RemoteKey, Addr: reg.Addr}
	}
	if e.room, err = d.reserve(opts.SendDepth + opts.RecvDepth); err != nil {
		return err
	}
	e.qpBytes = d.Limits.Driver.QPBytes(opts.SendDepth, opts.RecvDepth)
	if e.qp, err = d.NewQP(raw, e.domain.pd, e.room.cq.CQ, opts.SendDepth, opts.RecvDepth); err != nil {
		e.room.release()
		return explainMemlock(err, e.qpBytes)
	}
	pinned.Add(e.qpBytes)
	return nil
}

// agreeReadDepth lowers the read depth to the one that rdma_cm reports for the
// peer. Zero says that the driver reports none, and leaves it to PeerReadDepth.
func (e *endpoint) agreeReadDepth(reported int) {
	if e.depthUnknown = reported == 0; !e.depthUnknown {
		e.info.ReadDepth = min(e.info.ReadDepth, reported)
	}
}

// PeerReadDepth implements [fabric.ReadDepthNegotiator].
func (e *endpoint) PeerReadDepth(stated int) (agreed int) {
	e.mu.Lock()
	defer e.mu.Unlock()
	// The stated depth counts even beside a reported one, since erdma reports its
	// own limit to an acceptor. Every device can do one read.
	if stated > 0 || e.depthUnknown {
		e.agreeReadDepth(max(1, stated))
	}
	return e.info.ReadDepth
}

func (e *endpoint) Info() fabric.Info {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.info
}

func (e *endpoint) currentID() *cm.ID {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.id
}

func (e *endpoint) Pools() (rings, slots fabric.Pool) { return e.domain.rings, e.domain.slots }

func (e *endpoint) Queue() fabric.CompletionQueue { return e.room.queue }

func (e *endpoint) Probe(target fabric.ProbeTarget) (fabric.Send, error) {
	probe := fabric.Send{Op: fabric.OpRead, Signaled: true}
	if target.Key == 0 {
		return probe, nil
	}
	var access fabric.Access
	if e.device.IWARP() && e.device.Limits.Driver != verbs.SIW {
		access = fabric.RemoteWrite
	}
	buf, reg, err := e.domain.probeBuffer.get(e.domain, access)
	probe.Buf, probe.Key, probe.RemoteKey, probe.Addr = buf, reg.Key, target.Key, target.Addr
	return probe, err
}

func (e *endpoint) Handshake(ctx context.Context, data []byte, down func(error)) (reply []byte, err error) {
	e.reportDown = down
	if err := e.device.subscribe(e); err != nil {
		return nil, err
	}
	params := cm.Params{Data: data, ReadDepth: e.Info().ReadDepth}
	if e.dialer {
		err = e.connect(ctx, params)
	} else {
		err = e.id.Accept(params, e.disconnected)
	}

	e.mu.Lock()
	defer e.mu.Unlock()
	e.connectPending = err != nil && e.dialer && e.device.IWARP() && !errors.Is(err, syscall.ECONNREFUSED)
	if err != nil {
		return nil, e.handshakeError(err)
	}
	if !e.dialer {
		return nil, nil
	}
	peer := e.id.Peer()
	e.agreeReadDepth(peer.ReadDepth)
	return peer.Data, nil
}

// handshakeError returns the error to report for a handshake that failed with err.
func (e *endpoint) handshakeError(err error) error {
	if failure := e.device.Failure(); failure != nil {
		return failure
	}
	// An iWARP card reports a closed port as a rejection without data, so that does
	// not show that anything listens. siw's rdma_connect fails at once there.
	var rejected *fabric.RejectedError
	if e.device.IWARP() && e.device.Limits.Driver != verbs.SIW && errors.As(err, &rejected) && len(rejected.Data) == 0 {
		return os.NewSyscallError("connect", syscall.ECONNREFUSED)
	}
	return err
}

// connect dials. rdma_cm picks its port without asking TCP, where siw may then
// find it taken; a stop of the process can also cut siw's connect short. The
// queue pair and its receives then move to a new ID.
func (e *endpoint) connect(ctx context.Context, params cm.Params) error {
	for attempt := 1; ; attempt++ {
		err := e.id.Connect(ctx, params, e.disconnected)
		again := errors.Is(err, syscall.EADDRINUSE) || errors.Is(err, syscall.EADDRNOTAVAIL) || errors.Is(err, syscall.EINTR)
		if !again || e.resolveAgain == nil || attempt == portAttempts {
			return err
		}
		id, resolveErr := e.resolveAgain(ctx)
		if resolveErr != nil {
			return resolveErr
		}
		raw := verbs.IDOf(id.Handle())
		if raw.Context() != e.device.Context {
			id.Close()
			return err
		}
		e.mu.Lock()
		e.qp.MoveTo(raw)
		id, e.id = e.id, id
		e.info.Local, e.info.Remote = e.id.Addrs()
		e.mu.Unlock()
		id.Close()
	}
}

func (e *endpoint) FirstArrival() {
	// An iWARP handshake has no last packet that could be lost.
	if !e.dialer && !e.device.IWARP() {
		e.id.Notify()
	}
}

func (e *endpoint) Post(b *fabric.Batch) error { return e.qp.Post(b) }

// down ends the connection because of a failure of the device or a queue.
func (e *endpoint) down(err error) { e.end(err, true) }

// disconnected follows a disconnect by package cm. That flushes the queue pair,
// except on iWARP, where siw would leave its reads outstanding for ever.
func (e *endpoint) disconnected(err error) {
	if e.device.IWARP() {
		// A queue pair that fails takes its TCP connection with it, which looks like
		// the peer's disconnect. The device's own report of the failure goes first.
		e.device.awaitAsyncEvents()
	}
	e.end(err, e.device.IWARP())
}

// end reports the first end of the connection. It does so before it flushes, since
// the owner may act on a flushed receive at once, and must then know the cause.
func (e *endpoint) end(err error, flush bool) {
	e.mu.Lock()
	first := !e.ended
	e.ended = true
	e.mu.Unlock()
	if !first {
		return
	}
	// The removal of a device also disconnects the connections on it.
	e.reportDown(cmp.Or(e.device.Failure(), err))

	e.mu.Lock()
	defer e.mu.Unlock()
	if flush && !e.stopped {
		e.qp.Flush()
	}
}

func (e *endpoint) Stop() {
	e.device.unsubscribe(e)
	e.mu.Lock()
	e.ended, e.stopped = true, true
	connectPending := e.connectPending
	e.mu.Unlock()
	if connectPending {
		e.qp.Flush() // it can now neither connect nor touch a buffer; Close does the rest
		return
	}
	e.id.Disconnect() // also waits for a cancelled Connect to let go of the queue pair
	e.destroyQP()
}

func (e *endpoint) Close() {
	release := func() {
		e.releaseDevice()
		e.id.Close() // last, since it keeps the device open
	}
	if !e.connectPending {
		release()
		return
	}
	go func() {
		e.id.Disconnect() // waits for the kernel
		e.destroyQP()
		release()
	}()
}

func (e *endpoint) destroyQP() {
	e.qp.Destroy()
	pinned.Add(-e.qpBytes)
	e.room.release()
}

func (e *endpoint) releaseDevice() {
	if e.domain != e.device.shared {
		e.domain.close()
	}
	e.device.lease.release()
}
