// Package iwarp is a transport that needs no device: iWARP over an ordinary TCP
// socket. It speaks MPA (RFC 5044 and 6581), DDP (RFC 5041), RDMAP (RFC 5040)
// and the atomics of RFC 7306.
//
// An endpoint is a state machine under one lock, and no call that it makes under
// that lock waits for the network. Whoever has a reason drives it: Post
// writes what it posts, Poll reads, one goroutine reads whenever the
// socket has bytes, and a second writes for as long as the socket is full.
package iwarp

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"syscall"
	"time"

	"github.com/rdmanet/rdmanet/internal/fabric"
	"github.com/rdmanet/rdmanet/internal/winsock"
)

// Transport is iWARP as the network "soft" uses it.
var Transport fabric.Transport = Provider{RTR: RTRWrite | RTRRead}

// A Provider is a [fabric.Transport] with a choice of what to negotiate.
type Provider struct {
	// CRC asks for a checksum on every frame. It is used if either end asks.
	CRC bool

	// RTR is what a dialer offers as its ready-to-receive message. With none,
	// the acceptor stays silent until the dialer's owner has sent something.
	RTR RTR

	staged  bool          // use stagedSocket even where there is a better one
	timeout time.Duration // replaces handshakeTimeout
	silence time.Duration // replaces the result of silenceLimit
}

const (
	// handshakeTimeout bounds the wait for the peer's MPA request or reply.
	handshakeTimeout = 10 * time.Second

	// keepAliveProbes unanswered probes end an idle connection.
	keepAliveProbes = 3
)

// Dial makes the TCP connection.
func (p Provider) Dial(ctx context.Context, local, remote netip.AddrPort, opts fabric.Options) (fabric.Endpoint, error) {
	d := net.Dialer{KeepAlive: -1, KeepAliveConfig: keepAlive(opts), Control: setTOS(opts.TOS)}
	if local.Addr().IsValid() || local.Port() != 0 {
		d.LocalAddr = net.TCPAddrFromAddrPort(local)
	}
	conn, err := d.DialContext(ctx, "tcp", remote.String())
	switch {
	case err == nil:
		return newEndpoint(p, conn.(*net.TCPConn), opts, nil), nil
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case errors.Is(err, os.ErrDeadlineExceeded): // the socket's timer beat the context's
		return nil, context.DeadlineExceeded
	}
	return nil, bare(err)
}

func (p Provider) handshakeTimeout() time.Duration { return cmp.Or(p.timeout, handshakeTimeout) }

// keepAlive leaves liveness to the peer's kernel, which answers for a stopped
// process too. TCP_USER_TIMEOUT would not do: it also ends a connection whose
// peer merely keeps its window shut. See also hostWatch.
func keepAlive(opts fabric.Options) net.KeepAliveConfig {
	return net.KeepAliveConfig{
		Enable:   opts.KeepAlive > 0,
		Idle:     opts.KeepAlive,
		Interval: opts.KeepAlive,
		Count:    keepAliveProbes,
	}
}

// addrs returns the two ends of conn, neither of them IPv4-mapped.
func addrs(conn net.Conn) (local, remote netip.AddrPort) {
	return unmapped(conn.LocalAddr()), unmapped(conn.RemoteAddr())
}

func unmapped(addr net.Addr) netip.AddrPort {
	ap := addr.(*net.TCPAddr).AddrPort()
	return netip.AddrPortFrom(ap.Addr().Unmap(), ap.Port())
}

// bare strips the *net.OpError, since the caller adds its own. What is left matches
// the same errors of package syscall on every system.
func bare(err error) error {
	var op *net.OpError
	if errors.As(err, &op) {
		return winsock.Portable(op.Err)
	}
	return err
}

// linkError turns the failure of a read or write into the reason for Down.
func linkError(err error) error {
	var errno syscall.Errno
	switch {
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		return fabric.ErrDisconnected
	case !errors.As(err, &errno):
		return bare(err)
	}
	if errno = winsock.Errno(errno); errno == syscall.ECONNRESET || errno == syscall.EPIPE {
		return fabric.ErrDisconnected
	}
	return fabric.Failure(errno, "the TCP connection failed")
}
