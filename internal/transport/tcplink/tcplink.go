// Package tcplink makes and accepts the TCP connections of the transports that begin
// on one, and bounds the wait for what a peer says first.
package tcplink

import (
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"sync"
	"time"

	"github.com/rdmanet/rdmanet/internal/deadline"
	"github.com/rdmanet/rdmanet/internal/os/sockets"
	"github.com/rdmanet/rdmanet/internal/os/winsock"
	"github.com/rdmanet/rdmanet/internal/transport/fabric"
)

// Dial connects with d. local is as for fabric.Transport.
func Dial(ctx context.Context, d net.Dialer, local, remote netip.AddrPort) (*net.TCPConn, error) {
	if local.Addr().IsValid() || local.Port() != 0 {
		d.LocalAddr = net.TCPAddrFromAddrPort(local)
	}
	conn, err := d.DialContext(sockets.PlainTCP(ctx), "tcp", remote.String())
	switch {
	case err == nil:
		return conn.(*net.TCPConn), nil
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case errors.Is(err, os.ErrDeadlineExceeded): // the socket's timer beat the context's
		return nil, context.DeadlineExceeded
	}
	return nil, Bare(err)
}

// Addrs returns the two ends of conn, neither of them IPv4-mapped.
func Addrs(conn net.Conn) (local, remote netip.AddrPort) {
	return Unmapped(conn.LocalAddr()), Unmapped(conn.RemoteAddr())
}

// Unmapped converts a *net.TCPAddr to an address that is not IPv4-mapped.
func Unmapped(addr net.Addr) netip.AddrPort {
	ap := addr.(*net.TCPAddr).AddrPort()
	return netip.AddrPortFrom(ap.Addr().Unmap(), ap.Port())
}

// SameHost reports whether conn comes from this host. It trusts the addresses,
// which TCP's own handshake has proved.
func SameHost(conn net.Conn) bool {
	local, remote := Addrs(conn)
	from := remote.Addr()
	return from.IsLoopback() || from == local.Addr() || local.Addr().IsLoopback() && fabric.IsOwnAddr(from)
}

// Bare strips the *net.OpError, since the caller adds its own. What is left matches
// the same errors of package syscall on every system.
func Bare(err error) error {
	var op *net.OpError
	if errors.As(err, &op) {
		return winsock.Portable(op.Err)
	}
	return err
}

// Await returns what read makes of conn's next bytes. The wait is bounded by ctx and
// by timeout of this process's running time, and then fails with
// os.ErrDeadlineExceeded. Bytes that have arrived by then still count. If it
// succeeds, conn is left without a deadline.
func Await[T any](ctx context.Context, conn net.Conn, timeout time.Duration, read func(io.Reader) (T, error)) (T, error) {
	var interruption sync.Once
	interrupt := func() {
		interruption.Do(func() { _ = conn.SetReadDeadline(time.Unix(1, 0)) }) // fails only once closed
	}
	timer, stop := deadline.AfterRunning(timeout, interrupt), context.AfterFunc(ctx, interrupt)
	result, err := read(lenientReader{conn})
	timer.Stop()
	stop()
	interruption.Do(func() {}) // waits for a call under way, and disarms later ones
	if err != nil {
		return result, err
	}
	return result, conn.SetReadDeadline(time.Time{})
}

// A lenientReader returns bytes that have arrived even after its deadline, which
// package net does not.
type lenientReader struct{ conn net.Conn }

func (r lenientReader) Read(p []byte) (int, error) {
	n, err := r.conn.Read(p)
	if tcp, ok := r.conn.(*net.TCPConn); ok && errors.Is(err, os.ErrDeadlineExceeded) {
		if n = readArrived(tcp, p); n > 0 {
			return n, nil
		}
	}
	return n, err
}
