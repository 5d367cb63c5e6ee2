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
	"syscall"
	"time"

	"github.com/rdmanet/rdmanet/internal/os/winsock"
	"github.com/rdmanet/rdmanet/internal/transport/fabric"
	"github.com/rdmanet/rdmanet/internal/transport/tcplink"
)

// Transport is iWARP as the network "soft" uses it.
var Transport = Provider{RTR: RTRWrite | RTRRead}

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

	// keepAliveProbes unanswered probes end an idle connection, unless Options.Patience is longer.
	keepAliveProbes = 3
)

// Dial makes the TCP connection.
func (p Provider) Dial(ctx context.Context, local, remote netip.AddrPort, opts fabric.Options) (fabric.Endpoint, error) {
	d := net.Dialer{KeepAlive: -1, KeepAliveConfig: keepAlive(opts), Control: setTOS(opts.TOS)}
	conn, err := tcplink.Dial(ctx, d, local, remote)
	if err != nil {
		return nil, err
	}
	return newEndpoint(p, conn, opts, nil), nil
}

func (p Provider) handshakeTimeout() time.Duration { return cmp.Or(p.timeout, handshakeTimeout) }

// keepAlive leaves liveness to the peer's kernel, which answers for a stopped
// process too. TCP_USER_TIMEOUT would not do: it also ends a connection whose
// peer merely keeps its window shut. See also hostWatch.
func keepAlive(opts fabric.Options) net.KeepAliveConfig {
	return withUsualCount(net.KeepAliveConfig{Enable: opts.KeepAlive > 0, Idle: opts.KeepAlive, Interval: opts.KeepAlive}, opts.Patience)
}

// linkError turns the failure of a read or write into the reason for Down.
func linkError(err error) error {
	var errno syscall.Errno
	switch {
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		return fabric.ErrDisconnected
	case !errors.As(err, &errno):
		return tcplink.Bare(err)
	}
	if errno = winsock.Errno(errno); errno == syscall.ECONNRESET || errno == syscall.EPIPE {
		return fabric.ErrDisconnected
	}
	return fabric.Failure(errno, "the TCP connection failed")
}
