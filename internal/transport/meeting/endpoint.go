package meeting

import (
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/rdmanet/rdmanet/internal/os/ibverbs"
	"github.com/rdmanet/rdmanet/internal/transport/fabric"
	"github.com/rdmanet/rdmanet/internal/transport/hca"
	"github.com/rdmanet/rdmanet/internal/transport/tcpline"
	"github.com/rdmanet/rdmanet/internal/transport/tcplink"
)

// TCP's news of a process's exit can overtake the last packets of its device, such as the
// one that confirms our Close. So the queue pair stays up for two of the fabric's round
// trips more, within these bounds.
const (
	minExitGrace = 100 * time.Millisecond
	maxExitGrace = 2 * time.Second
)

// roceHopLimit is IP's usual one. The kernel replaces it with the route's.
const roceHopLimit = 64

// An endpoint is what the dialer's and the acceptor's end have in common.
type endpoint struct {
	*hca.QueuePair
	conn net.Conn      // a TCP connection until Accept, or else a channel
	line *tcpline.Line // that the TCP connection has become, or nil
	opts fabric.Options
	path path
	own  side

	roundTrip  atomic.Int64 // of the fabric, as a time.Duration; zero until it is measured
	unanswered bool         // the connection has timed out; ReportCause sets it for Stop
}

// open makes the queue pair of e, whose conn, opts and path are set.
func (e *endpoint) open() (err error) {
	from := e.path.local
	place := hca.Place{Device: from.fullName, Port: from.number, PKeyIndex: from.pkeyIndex, IP: from.cmAddr}
	place.Local, place.Remote = tcplink.Addrs(e.conn)
	if e.QueuePair, err = hca.OpenQueuePair(place, e.opts); err != nil {
		return err
	}
	port := e.Port()
	e.own = side{
		address: from.address, queuePair: e.Number(), mtu: port.MTU, readDepth: e.Info().ReadDepth, needsGRH: port.NeedsGRH,
		psn: rand.Uint32() & max24, // so that no stray packet of an earlier connection fits
	}
	if from.link == infiniBand {
		e.own.lid = port.LID // the list of addresses may be older
	}
	return nil
}

// isPortGone reports whether err says that the list of this host's addresses is out of date.
func isPortGone(err error) bool {
	return errors.Is(err, syscall.ENETDOWN) || errors.Is(err, syscall.ENODEV)
}

// connection returns the attributes with which own's queue pair reaches peer's.
func connection(own, peer side, gidIndex uint8, opts fabric.Options) ibverbs.Connection {
	c := ibverbs.Connection{
		RemoteQP:     peer.queuePair,
		SendPSN:      own.psn,
		ReceivePSN:   peer.psn,
		MTU:          min(own.mtu, peer.mtu),
		ReadDepth:    min(own.readDepth, peer.readDepth),
		AckTimeout:   opts.AckTimeout,
		Port:         own.number,
		RemoteLID:    peer.lid,
		GRH:          own.link != infiniBand || own.needsGRH || peer.needsGRH,
		GIDIndex:     gidIndex,
		RemoteGID:    peer.gid,
		HopLimit:     roceHopLimit,
		TrafficClass: opts.TOS,
	}
	if own.link == infiniBand {
		c.HopLimit = 1 // the peer is in this subnet
	}
	return c
}

// connect makes the queue pair ready to receive and to send.
func (e *endpoint) connect(ctx context.Context, peer side) error {
	c := connection(e.own, peer, e.path.local.gidIndex, e.opts)
	e.LimitReadDepth(c.ReadDepth)
	done := make(chan error, 1)
	go func() { done <- e.Connect(c) }() // the kernel cannot be interrupted
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// startWatch is called behind the message Accept.
func (e *endpoint) startWatch() {
	if tcp, ok := e.conn.(*net.TCPConn); ok {
		e.line, e.conn = tcpline.New(tcp, true)
	}
	go e.watch()
}

// Line implements [tcpline.Holder], once the handshake has succeeded.
func (e *endpoint) Line() *tcpline.Line { return e.line }

// watch waits for the end of the meeting, and then ends the RDMA one.
func (e *endpoint) watch() {
	m, err := readMessage(e.conn)
	if err == nil && m.kind != kindBye {
		err = errOutOfTurn(m)
	}
	switch {
	case err == nil && m.unanswered:
		e.Abort(fabric.Failure(syscall.ETIMEDOUT, "the peer has given up, since this host's device does not answer it"))
	case err == nil:
		e.Abort(fabric.ErrDisconnected)
	case isMalformed(err), errors.Is(err, syscall.EPROTO):
		e.Abort(fabric.Failure(syscall.EPROTO, err.Error()))
	case isHangUp(err):
		grace := min(max(2*time.Duration(e.roundTrip.Load()), minExitGrace), maxExitGrace)
		time.AfterFunc(grace, func() { e.Abort(fabric.ErrDisconnected) })
	default:
		// Stop has closed it, or TCP has timed out. That says nothing of the fabric.
	}
}

func isHangUp(err error) bool {
	return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, syscall.ECONNRESET)
}

// ReportCause implements [fabric.CauseReporter], so that a cut cable is a timeout at both ends.
// The next dial then prefers another path.
func (e *endpoint) ReportCause(err error) {
	if e.unanswered = errors.Is(err, syscall.ETIMEDOUT); e.unanswered {
		paths.noteStall(e.path)
	}
}

// Stop destroys the queue pair before it tells the peer, so that Bye follows its last packet.
func (e *endpoint) Stop() {
	e.QueuePair.Stop()
	send(e.conn, message{kind: kindBye, unanswered: e.unanswered})
	e.conn.Close()
	paths.count(e.path, -1)
}
