package hca

import (
	"cmp"
	"errors"
	"fmt"
	"sync"
	"syscall"

	"github.com/rdmanet/rdmanet/internal/os/ibverbs"
	"github.com/rdmanet/rdmanet/internal/transport/fabric"
)

// An endpoint is a queue pair with what it uses of its device. It is all of a
// [fabric.Endpoint] but the connecting and the disconnecting.
type endpoint struct {
	// These are fixed before the endpoint is handed out.
	qp          *ibverbs.QP
	qpBytes     int64       // the memory that qp pins
	room        reservation // for qp's completions
	device      *device
	domain      *domain
	port        uint8
	watchesPort bool

	// earlyData, unless nil, is called if a message comes before the handshake has ended.
	earlyData func()

	reportDown func(error) // Handshake's down; set before the device knows of the endpoint

	mu      sync.Mutex // guards the rest, and keeps Flush apart from Destroy
	info    fabric.Info
	ended   bool // by end or Stop
	stopped bool // Stop has begun, so the queue pair may be gone
}

// open builds the queues on d, for raw unless that is the zero ID. It takes over the
// caller's use of d, even if it fails.
func (e *endpoint) open(d *device, raw ibverbs.ID, opts fabric.Options) error {
	e.device, e.domain, e.watchesPort = d, d.shared, opts.WatchPort
	if err := e.build(raw, opts); err != nil {
		e.releaseDevice()
		return err
	}
	e.info.Device = d.Name()
	e.info.Kernel = d.Limits.Driver == ibverbs.RXE || d.Limits.Driver == ibverbs.SIW
	e.info.MaxInline = e.qp.MaxInline
	e.info.ReadDepth = max(1, min(d.Limits.ReadDepth, fabric.MaxReadDepth))
	e.info.Atomics = d.Limits.Features.Atomics.OK()
	e.info.WhyNoAtomics, e.info.WhyNoTail = d.Limits.Features.Atomics.WhyNot, d.Limits.Features.Tail.WhyNot
	e.info.ReadsNeedRemoteWrite = d.IWARP()
	return nil
}

func (e *endpoint) build(raw ibverbs.ID, opts fabric.Options) (err error) {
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
	e.domain.rings.Prepare() // both this and making the queue pair wait for a card's firmware
	if !d.Limits.Features.EmptyProbes {
		// Some drivers get an empty read wrong. A busy siw, for one, answers it with
		// the buffer of whatever it sent last, which ends the connection.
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

func (e *endpoint) Info() fabric.Info {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.info
}

func (e *endpoint) Pools() (rings, slots fabric.Pool) { return e.domain.rings, e.domain.slots }

func (e *endpoint) Queue() fabric.CompletionQueue { return e.room.queue }

func (e *endpoint) Probe(target fabric.ProbeTarget) (fabric.Send, error) {
	probe := fabric.Send{Op: fabric.OpRead, Signaled: true}
	if target.Key == 0 {
		return probe, nil
	}
	var access fabric.Access
	if e.device.IWARP() && e.device.Limits.Driver != ibverbs.SIW {
		access = fabric.RemoteWrite
	}
	buf, reg, err := e.domain.probeBuffer.get(e.domain, access)
	probe.Buf, probe.Key, probe.RemoteKey, probe.Addr = buf, reg.Key, target.Key, target.Addr
	return probe, err
}

func (e *endpoint) Post(b *fabric.Batch) error { return e.qp.Post(b) }

// ReportTo has down called when the connection ends, as [fabric.Endpoint] says of Handshake.
func (e *endpoint) ReportTo(down func(error)) error {
	e.reportDown = down
	return e.device.subscribe(e)
}

// Abort implements [fabric.Endpoint].
func (e *endpoint) Abort(cause error) { e.down(cause) }

// down ends the connection because of a failure of the device or a queue.
func (e *endpoint) down(err error) { e.end(err, true) }

// end reports the first end of the connection, and the device's removal. It does so before it flushes, since
// the owner may act on a flushed receive at once, and must then know the cause.
func (e *endpoint) end(err error, flush bool) {
	e.mu.Lock()
	isNews := !e.ended || !e.stopped && errors.Is(err, syscall.ENODEV)
	e.ended = true
	e.mu.Unlock()
	if !isNews {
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

// beginStop ends the reports, and keeps end away from the queue pair.
func (e *endpoint) beginStop() {
	e.device.unsubscribe(e)
	e.mu.Lock()
	defer e.mu.Unlock()
	e.ended, e.stopped = true, true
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
