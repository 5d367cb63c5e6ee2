package hca

import (
	"context"
	"errors"
	"os"
	"syscall"

	"github.com/rdmanet/rdmanet/cm"
	"github.com/rdmanet/rdmanet/internal/os/ibverbs"
	"github.com/rdmanet/rdmanet/internal/transport/fabric"
)

// portAttempts bounds a dialer's search for a port that TCP has free too.
const portAttempts = 32

// A cmEndpoint is an endpoint that rdma_cm connects.
type cmEndpoint struct {
	endpoint

	// These are fixed before the endpoint is handed out.
	dialer       bool
	resolveAgain func(context.Context) (*cm.ID, error) // set if the port may turn out to be TCP's

	// endpoint.mu guards the rest.
	id             *cm.ID
	connectPending bool // the kernel may still be connecting, and would keep Stop and Close waiting
	depthUnknown   bool // the driver has not reported the peer's read depth
}

// newEndpoint builds the queues of id. On success the endpoint owns id.
func newEndpoint(id *cm.ID, opts fabric.Options) (*cmEndpoint, error) {
	raw := ibverbs.IDOf(id.Handle())
	local, remote := id.Addrs()
	d, err := acquireDevice(raw.Context(), local.Addr())
	if err != nil {
		return nil, err
	}
	e := &cmEndpoint{id: id}
	if err := e.open(d, raw, opts); err != nil {
		return nil, err
	}
	port, _ := raw.Port() // the rate may stay unknown
	e.info.Local, e.info.Remote, e.info.Rate, e.port = local, remote, port.Rate, raw.PortNumber()
	e.earlyData = func() { e.currentID().Notify() }
	return e, nil
}

// agreeReadDepth lowers the read depth to the one that rdma_cm reports for the
// peer. Zero says that the driver reports none, and leaves it to PeerReadDepth.
func (e *cmEndpoint) agreeReadDepth(reported int) {
	if e.depthUnknown = reported == 0; !e.depthUnknown {
		e.info.ReadDepth = min(e.info.ReadDepth, reported)
	}
}

// PeerReadDepth implements [fabric.ReadDepthNegotiator].
func (e *cmEndpoint) PeerReadDepth(stated int) (agreed int) {
	e.mu.Lock()
	defer e.mu.Unlock()
	// The stated depth counts even beside a reported one, since erdma reports its
	// own limit to an acceptor. Every device can do one read.
	if stated > 0 || e.depthUnknown {
		e.agreeReadDepth(max(1, stated))
	}
	return e.info.ReadDepth
}

func (e *cmEndpoint) currentID() *cm.ID {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.id
}

func (e *cmEndpoint) Handshake(ctx context.Context, data []byte, down func(error)) (reply []byte, err error) {
	if err := e.ReportTo(down); err != nil {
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
func (e *cmEndpoint) handshakeError(err error) error {
	if failure := e.device.Failure(); failure != nil {
		return failure
	}
	// An iWARP card reports a closed port as a rejection without data, so that does
	// not show that anything listens. siw's rdma_connect fails at once there.
	var rejected *fabric.RejectedError
	if e.device.IWARP() && e.device.Limits.Driver != ibverbs.SIW && errors.As(err, &rejected) && len(rejected.Data) == 0 {
		return os.NewSyscallError("connect", syscall.ECONNREFUSED)
	}
	return err
}

// connect dials. rdma_cm picks its port without asking TCP, where siw may then
// find it taken; a stop of the process can also cut siw's connect short. The
// queue pair and its receives then move to a new ID.
func (e *cmEndpoint) connect(ctx context.Context, params cm.Params) error {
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
		raw := ibverbs.IDOf(id.Handle())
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

func (e *cmEndpoint) FirstArrival() {
	// An iWARP handshake has no last packet that could be lost.
	if !e.dialer && !e.device.IWARP() {
		e.id.Notify()
	}
}

// disconnected follows a disconnect by package cm. That flushes the queue pair,
// except on iWARP, where siw would leave its reads outstanding for ever.
func (e *cmEndpoint) disconnected(err error) {
	if e.device.IWARP() {
		// A queue pair that fails takes its TCP connection with it, which looks like
		// the peer's disconnect. The device's own report of the failure goes first.
		e.device.awaitAsyncEvents()
	}
	e.end(err, e.device.IWARP())
}

func (e *cmEndpoint) Stop() {
	e.beginStop()
	e.mu.Lock()
	connectPending := e.connectPending
	e.mu.Unlock()
	if connectPending {
		e.qp.Flush() // it can now neither connect nor touch a buffer; Close does the rest
		return
	}
	e.id.Disconnect() // also waits for a cancelled Connect to let go of the queue pair
	e.destroyQP()
}

func (e *cmEndpoint) Close() {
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
