package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/rdmanet/rdmanet/rdmanet"
)

// conn is what *rdmanet.Conn, *net.TCPConn and *unixConn have in common.
type conn interface {
	net.Conn
	CloseWrite() error
	SetLinger(seconds int) error
}

// A peer is a connection that counts its bytes and ends the same way on every
// network: in order through close or shutdown, and otherwise with a reset. One
// goroutine may read while another writes.
type peer struct {
	conn           conn
	sent, received atomic.Int64

	writing  sync.Mutex // held during a Write; guards writeErr
	writeErr error
}

func newPeer(c net.Conn) *peer {
	if tcp, ok := c.(*net.TCPConn); ok {
		// Otherwise the kernel would send EOF for us if we were killed in mid-stream.
		_ = tcp.SetLinger(0) // fails only on a connection that is already broken
	}
	return &peer{conn: c.(conn)}
}

// String gives the peer's address as a dial string, and the device if there is one.
func (p *peer) String() string {
	if c, ok := p.conn.(*unixConn); ok {
		return c.name
	}
	info := rdmanet.InfoOf(p.conn)
	s := fmt.Sprintf("%s://%s", info.Network, p.conn.RemoteAddr())
	if info.Network == "rdma" || info.Network == "verbs" {
		s += " on " + info.Device
	}
	return s
}

func (p *peer) Read(b []byte) (int, error) {
	n, err := p.conn.Read(b)
	p.received.Add(int64(n))
	if tcp, ok := p.conn.(*net.TCPConn); ok && errors.Is(err, io.EOF) && disconnected(tcp) {
		// TCP reports a reset only once. If Write got it, this EOF is false. It is
		// EPIPE that Write gets where the peer did send EOF first.
		p.writing.Lock()
		defer p.writing.Unlock()
		if p.writeErr != nil && !errors.Is(p.writeErr, syscall.EPIPE) {
			err = p.writeErr
		}
	}
	return n, err
}

func (p *peer) Write(b []byte) (int, error) {
	p.writing.Lock()
	defer p.writing.Unlock()
	n, err := p.conn.Write(b)
	p.sent.Add(int64(n))
	if err != nil {
		p.writeErr = err
	}
	return n, err
}

// isSocket reports whether p is a TCP or Unix socket, whose peer confirms nothing.
func (p *peer) isSocket() bool {
	_, ok := p.conn.(*rdmanet.Conn)
	return !ok
}

// state says how far the peer has got in ending the connection, and with Failed
// the reason. On TCP a close looks like EOF alone, and so like Open, until the
// peer's host answers data or a keepalive probe with a reset.
func (p *peer) state() (rdmanet.PeerState, error) {
	state := rdmanet.PeerOpen
	switch c := p.conn.(type) {
	case *net.TCPConn:
		if disconnected(c) {
			state = rdmanet.PeerFailed
		}
	case *unixConn:
		state = unixPeerState(c)
	case *rdmanet.Conn:
		return c.PeerState()
	}
	if state == rdmanet.PeerFailed {
		return state, fmt.Errorf("%v has gone: %w", p, syscall.ECONNRESET)
	}
	return state, nil
}

// gone reports whether the peer is known to have closed or failed.
func (p *peer) gone() bool {
	state, _ := p.state()
	return state.Gone()
}

// unacknowledged returns how many of the bytes written a reset would now drop. On
// the other networks a reset follows the bytes that were written before it.
func (p *peer) unacknowledged() int {
	if tcp, ok := p.conn.(*net.TCPConn); ok {
		return sendQueueLength(tcp)
	}
	return 0
}

// closeWrite sends EOF.
func (p *peer) closeWrite() error {
	if err := p.conn.CloseWrite(); p.isSocket() {
		return err
	}
	// The peer may have read everything and gone. Whether it did is for shutdown to say.
	return nil
}

// close ends the connection in order, without waiting for the peer to read.
func (p *peer) close() error {
	if p.isSocket() {
		_ = p.conn.SetLinger(-1) // as in newPeer
	}
	return p.conn.Close()
}

// shutdown ends the connection in order. Except on a socket, which cannot tell, it
// succeeds only once the peer has read all that we sent and ended in order too.
func (p *peer) shutdown(ctx context.Context) error {
	if c, ok := p.conn.(*rdmanet.Conn); ok {
		if err := c.Shutdown(ctx); err != nil {
			return fmt.Errorf("the peer did not confirm the transfer: %w", err)
		}
		return nil
	}
	return p.close()
}

// reset breaks the connection, unless it has already ended. A Unix socket has no
// reset, so it is only closed.
func (p *peer) reset() {
	_ = p.conn.SetLinger(0)
	_ = p.conn.Close()
}

// A handler uses a connection and ends it in order, or returns an error. It
// returns soon after ctx ends, by which time the connection is being reset.
type handler func(ctx context.Context, p *peer) error

// handle runs h, and resets the connection if h fails, ctx ends, or no byte moves
// for the time idle (unless that is 0).
func (p *peer) handle(ctx context.Context, idle time.Duration, h handler) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(ctx, p.reset)()
	if idle > 0 {
		go p.watch(ctx, idle, cancel)
	}
	err := causeOr(ctx, h(ctx, p))
	if err != nil {
		p.reset()
	}
	return err
}

// watch samples the counters, so that the data path pays nothing for the timeout.
func (p *peer) watch(ctx context.Context, idle time.Duration, expire context.CancelCauseFunc) {
	ticker := time.NewTicker(max(idle/10, time.Millisecond))
	defer ticker.Stop()
	moved, since := int64(0), time.Now()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		if total := p.sent.Load() + p.received.Load(); total != moved {
			moved, since = total, time.Now()
		} else if time.Since(since) >= idle {
			expire(fmt.Errorf("timed out: nothing was sent or received for %v", idle))
			return
		}
	}
}
