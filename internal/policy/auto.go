package policy

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"syscall"
	"time"

	"go.uber.org/zap"

	"github.com/rdmanet/rdmanet/internal/engine"
	"github.com/rdmanet/rdmanet/internal/engine/proof"
	"github.com/rdmanet/rdmanet/internal/os/sockets"
	"github.com/rdmanet/rdmanet/internal/os/winsock"
	"github.com/rdmanet/rdmanet/internal/transport/fabric"
)

// headStart is how long RDMA has a dial to itself before TCP starts too. Only
// tests change it.
var headStart = 300 * time.Millisecond

// lastChance is how much longer RDMA has once TCP has failed.
const lastChance = 3 * time.Second

var (
	errNoRDMAAddress = fmt.Errorf("%w: Dialer.RDMAAddress gave no address for the peer", fabric.ErrUnavailable)
	errRDMASlow      = fmt.Errorf("the host did not answer over RDMA in time: %w", os.ErrDeadlineExceeded)
	errProofSlow     = fmt.Errorf("%w: that was not shown in time", engine.ErrNoProof)
	errOtherListener = errors.New("the listener on RDMA is not on auto, so it may be another program than the one on TCP")
)

// dialAuto dials RDMA, and then TCP if it must. Its goroutines keep d, so that is a
// copy, and the Dialer of any other network stays off the heap.
func (d Dialer) dialAuto(ctx context.Context, t target) (Conn, error) {
	key := d.peerKey(t)
	recheckDue, reason := failures.recall(key)
	if recheckDue {
		d.startRecheck(t, key)
	}
	if reason == nil {
		return d.raceTCP(ctx, t, key)
	}
	conn, err := d.dialTCP(ctx, t, nil)
	if err == nil {
		d.noteFallback(t, reason, false)
	}
	return conn, err
}

// An rdmaDial is the RDMA side of a dial on "auto". The listener sees nothing of it, unless
// its result is opened.
type rdmaDial struct {
	spare    *proof.Spare
	resolved chan struct{} // closed once the name has been looked up
	done     chan struct{} // closed once the rest is set
	pending  engine.Pending
	err      error
}

// startRDMA dials until ctx ends.
func (d *Dialer) startRDMA(ctx context.Context, t target, headStart time.Duration, spare *proof.Spare) *rdmaDial {
	r := &rdmaDial{spare: spare, resolved: make(chan struct{}), done: make(chan struct{})}
	go func() {
		defer close(r.done)
		familyDelay := min(fallbackDelay, headStart/2) // so that both of a name's families start in time
		r.pending, r.err = d.dialEngine(ctx, t, familyDelay, r.spare, func() { close(r.resolved) })
	}()
	return r
}

// await returns nil if r has reached the holder of the TCP port within headStart, and
// otherwise the reason to try TCP.
func (r *rdmaDial) await(headStart time.Duration) error {
	timer := time.NewTimer(headStart)
	defer timer.Stop()
	select {
	case <-r.done:
	case <-timer.C:
		if r.spare.Answered() {
			return errProofSlow
		}
		return errRDMASlow
	}
	if r.err == nil && !r.pending.IsProved() {
		return errOtherListener
	}
	return r.err
}

// drop waits for r, and ends its connection.
func (r *rdmaDial) drop() {
	if <-r.done; r.err == nil {
		r.pending.Drop()
	}
}

// raceTCP gives RDMA its head start, then dials TCP too, and records the outcome under key.
//
// Once TCP has started, it wins if it connects: cancelling it could leave the listener a
// connection that no Dial returned.
func (d *Dialer) raceTCP(ctx context.Context, t target, key peerKey) (Conn, error) {
	rdmaCtx, stopRDMA := context.WithCancel(ctx)
	defer stopRDMA()
	wait, rushed := headStart, false
	if deadline, ok := ctx.Deadline(); ok && time.Until(deadline)/2 < wait {
		wait, rushed = time.Until(deadline)/2, true // TCP needs time too
	}
	rdma := d.startRDMA(rdmaCtx, t, wait, proof.NewSpare(rdmaCtx))
	if d.RDMAAddress == nil {
		<-rdma.resolved // TCP would wait for the same name, so that time is not RDMA's
	}
	reason := rdma.await(wait)
	if reason == nil {
		failures.forgetHost(key)
		return d.open(rdma.pending, t), nil
	}

	tcp, tcpErr := d.dialTCPBeside(ctx, t, rdma, wait)
	refused := winsock.Is(tcpErr, syscall.ECONNREFUSED)
	// A refusal shows that the host is up. One that is down says nothing about its RDMA.
	if ctx.Err() == nil && (tcpErr == nil || refused && isSilence(reason)) {
		d.remember(t, key, reason, rushed)
	}
	if tcpErr == nil {
		go rdma.drop()
		d.noteFallback(t, reason, true)
		return tcp, nil
	}
	defer time.AfterFunc(lastChance, stopRDMA).Stop()
	// A listener without a proof is right only if no program has the TCP port.
	if <-rdma.done; rdma.err == nil && (rdma.pending.IsProved() || refused) {
		failures.forgetHost(key)
		return d.open(rdma.pending, t), nil
	}
	rdma.drop()
	return Conn{}, tcpErr
}

// dialTCPBeside dials TCP. If rdma succeeds meanwhile, TCP has only patience more.
func (d *Dialer) dialTCPBeside(ctx context.Context, t target, rdma *rdmaDial, patience time.Duration) (Conn, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		if <-rdma.done; rdma.err == nil && rdma.pending.IsProved() {
			time.AfterFunc(patience, cancel)
		}
	}()
	var spare *net.TCPConn
	if d.RDMAAddress == nil { // or else the proof has gone to another address
		spare = rdma.spare.Take()
	}
	return d.dialTCP(ctx, t, spare)
}

// dialTCP returns spare if there is one, and otherwise makes a connection.
func (d *Dialer) dialTCP(ctx context.Context, t target, spare *net.TCPConn) (c Conn, err error) {
	switch {
	case d.DialTCP != nil:
		c.Socket, err = d.DialTCP(ctx, spare)
	case spare != nil:
		// As package net does, this ignores an error.
		_ = spare.SetKeepAliveConfig(net.KeepAliveConfig{Enable: d.KeepAlive >= 0, Idle: d.KeepAlive})
		c.Socket = spare
	default:
		c.Socket, err = d.netDialer().DialContext(sockets.PlainTCP(ctx), t.tcp(), t.hostport)
	}
	return c, err
}

// remember records why a dial has used TCP. A dial that was rushed by its deadline has not
// waited long enough to call the host silent, so a recheck decides that.
func (d *Dialer) remember(t target, key peerKey, reason error, rushed bool) {
	switch {
	case rushed && errors.Is(reason, errRDMASlow):
		d.startRecheck(t, key)
	case rushed && errors.Is(reason, errProofSlow):
	default:
		failures.remember(key, reason)
	}
}

// startRecheck finds out in the background whether a host answers over RDMA, soon enough
// for a dial to use it.
func (d *Dialer) startRecheck(t target, key peerKey) {
	if !failures.beginRecheck(key) {
		return
	}
	dialer, headStart := *d, headStart
	if local, ok := d.LocalAddr.(*net.TCPAddr); ok && local != nil {
		dialer.LocalAddr = &net.TCPAddr{IP: local.IP, Zone: local.Zone} // the port is the application's
	}
	go func() {
		defer failures.endRecheck(key)
		ctx, cancel := context.WithTimeout(context.Background(), headStart+lastChance) // bounds the look-up
		spare := proof.NewSpare(ctx)
		spare.Take() // an answer is enough, and without a proof no server can see a connection
		rdma := dialer.startRDMA(ctx, t, headStart, spare)
		<-rdma.resolved
		err := rdma.await(headStart)
		cancel()
		rdma.drop()
		switch {
		case isSilence(err):
			failures.remember(key, err)
		case err == nil, errors.Is(err, errOtherListener), errors.Is(err, engine.ErrNoProof), errors.Is(err, syscall.ECONNREFUSED):
			failures.forgetHost(key)
			dialer.logger().Info("the host answers over RDMA now", zap.String("host", key.host))
		}
	}()
}
