package iwarp

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"syscall"
	"time"

	"github.com/rdmanet/rdmanet/internal/transport/fabric"
	"github.com/rdmanet/rdmanet/internal/transport/tcpline"
	"github.com/rdmanet/rdmanet/internal/transport/tcplink"
)

// The pauses before the first nudge and the last; each is four times the one before.
const (
	firstNudge = 50 * time.Millisecond
	lastNudge  = 64 * firstNudge
)

// longAgo is a deadline that interrupts a call at once.
var longAgo = time.Unix(1, 0)

// Handshake implements [fabric.Endpoint].
func (e *endpoint) Handshake(ctx context.Context, data []byte, down func(error)) ([]byte, error) {
	if len(data) > fabric.MaxPrivateData {
		return nil, fabric.Failure(syscall.EINVAL, "too much private data")
	}
	if e.request != nil {
		return nil, e.accept(ctx, data, down)
	}
	return e.connect(ctx, data, down)
}

func (e *endpoint) accept(ctx context.Context, data []byte, down func(error)) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	reply := e.provider.reply(*e.request, data)
	if _, err := e.conn.Write(reply.encode(replyKey)); err != nil { // an empty socket has room
		return linkError(err)
	}
	return e.start(down, reply.crc, *e.request)
}

func (e *endpoint) connect(ctx context.Context, data []byte, down func(error)) ([]byte, error) {
	if _, err := e.conn.Write(e.provider.request(data).encode(requestKey)); err != nil {
		return nil, e.noReply(ctx, err)
	}
	reply, err := awaitGreeting(ctx, e.conn, replyKey, e.provider.handshakeTimeout())
	if err != nil {
		return nil, e.noReply(ctx, err)
	}
	if reply.reject {
		return nil, &fabric.RejectedError{Data: reply.data}
	}
	if err := reply.unusable(); err != nil {
		return nil, err
	}
	crc := e.provider.CRC || reply.crc
	if f := checkReply(reply); f != nil {
		_, _ = e.conn.Write(appendTerminate(nil, f.cause, nil, crc)) // a courtesy
		return nil, f.err
	}
	if err := e.start(down, crc, reply); err != nil {
		return nil, err
	}
	return reply.data, nil
}

// checkReply finds the disagreements that RFC 6581 answers with a Terminate.
func checkReply(reply greeting) *fault {
	switch {
	case reply.ord > maxServed && reply.ord != depthUnstated:
		return violation(causeIRD, "the peer wants %d reads at once, over the limit of %d", reply.ord, maxServed)
	case reply.peerToPeer && reply.rtr == 0:
		return violation(causeRTR, "the peer takes neither a write nor a read as ready-to-receive")
	}
	return nil
}

// noReply explains why a dialer got no reply.
func (e *endpoint) noReply(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return fabric.Failure(syscall.ETIMEDOUT,
			fmt.Sprintf("no MPA reply in %v: the peer is stalled or does not speak iWARP", e.provider.handshakeTimeout()))
	}
	if err = linkError(err); errors.Is(err, fabric.ErrDisconnected) {
		return fabric.Failure(syscall.ECONNRESET, "no MPA reply: the peer is closing or does not speak iWARP")
	}
	return err
}

// awaitGreeting is readGreeting, bounded by ctx and by timeout of this process's
// running time.
func awaitGreeting(ctx context.Context, conn net.Conn, key string, timeout time.Duration) (greeting, error) {
	return tcplink.Await(ctx, conn, timeout, func(r io.Reader) (greeting, error) { return readGreeting(r, key) })
}

// start leaves the handshake, in which the peer said peer, for the flow of frames.
func (e *endpoint) start(down func(error), crc bool, peer greeting) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.stopped {
		return net.ErrClosed
	}
	sock, err := e.newSocket()
	if err != nil {
		return linkError(err)
	}
	e.sock, e.down, e.crc = sock, down, crc
	e.info.ReadDepth = peer.readDepth()
	e.tx.maxPayload = payloadLimit(maxFrame)
	if crc {
		e.tx.maxPayload = payloadLimit(sock.segmentSize())
	}
	if e.request == nil {
		if peer.peerToPeer {
			e.tx.work.PushFront(emptyWork(peer.rtr.choose()))
		}
		e.nudgeAfter(firstNudge)
		e.transmit()
	}
	go e.serve()
	return nil
}

func (e *endpoint) newSocket() (socket, error) {
	c, isChannel := e.conn.(*tcpline.Channel)
	if !isChannel {
		return newSocket(e.tcp, e.provider.staged)
	}
	return newChannelSocket(c), nil
}

// emptyWork returns an operation that moves nothing and yields no completion.
func emptyWork(kind RTR) work {
	w := work{Send: fabric.Send{Op: fabric.OpWrite}, hidden: true}
	if kind == RTRRead {
		w.Op = fabric.OpRead
	}
	return w
}

// nudgeAfter sends an empty write after pause, unless the acceptor has spoken by
// then. Linux's siw starts to listen for frames only after it has sent its
// reply, and overlooks those that beat it until more bytes come. e.mu is held.
func (e *endpoint) nudgeAfter(pause time.Duration) {
	e.nudge = time.AfterFunc(pause, func() {
		e.mu.Lock()
		if !e.rx.heard && e.err == nil {
			if e.tx.work.Len() == 0 {
				e.tx.work.Push(emptyWork(RTRWrite))
				e.transmit()
			}
			if pause < lastNudge {
				e.nudgeAfter(4 * pause)
			}
		}
		e.unlockAndNotify()
	})
}
