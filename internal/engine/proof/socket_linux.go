package proof

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rdmanet/rdmanet/internal/os/sockaddr"
	"github.com/rdmanet/rdmanet/internal/os/sockets"
)

// connectGrace is how long a connect goes on once it is no longer wanted. The server may have
// accepted it already, and then the dial should get that connection and not make another.
const connectGrace = 20 * time.Millisecond

// Connect binds a TCP socket to local, passes its port to announce, and then connects it to
// remote. Closing the result resets it, so that it leaves nothing behind at either end.
func Connect(ctx context.Context, local, remote netip.AddrPort, announce func(port uint16) error) (*net.TCPConn, error) {
	tried := false
	d := net.Dialer{Control: func(_, _ string, raw syscall.RawConn) (err error) {
		if tried { // package net tries again after this error, but a proof has one announcement
			return os.NewSyscallError("connect", syscall.EADDRNOTAVAIL)
		}
		tried = true
		var port uint16
		_ = raw.Control(func(fd uintptr) { // fails only for a closed socket
			resetOnClose(fd)
			port, err = bind(int(fd), local)
		})
		if err != nil {
			return err
		}
		return announce(port)
	}}
	d.SetMultipathTCP(false) // or it would try twice
	dialCtx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(connectGrace, cancel) })()
	conn, err := d.DialContext(sockets.PlainTCP(dialCtx), "tcp", remote.String())
	if op := (*net.OpError)(nil); errors.As(err, &op) {
		return nil, op.Err // the caller's error names the addresses
	}
	return conn.(*net.TCPConn), nil
}

func resetOnClose(fd uintptr) {
	_ = syscall.SetsockoptLinger(int(fd), syscall.SOL_SOCKET, syscall.SO_LINGER, &syscall.Linger{Onoff: 1}) // every socket takes it
}

// ResetOnClose makes the Close of s reset the connection, so that it leaves nothing behind at either end.
func ResetOnClose(s Socket) {
	if raw, err := s.SyscallConn(); err == nil {
		_ = raw.Control(resetOnClose) // it fails only for a closed socket
	}
}

// Hold makes s end with a reset, even if the process ends, until release is called. A dialer then
// starts again. After an orderly end it would take s for a connection that the program has served.
func Hold(s Socket) (release func()) {
	raw, err := s.SyscallConn()
	if err != nil {
		return func() {}
	}
	linger := new(unix.Linger)
	_ = raw.Control(func(fd uintptr) { // these fail only for a closed socket
		linger, _ = unix.GetsockoptLinger(int(fd), unix.SOL_SOCKET, unix.SO_LINGER)
		resetOnClose(fd)
	})
	return func() {
		_ = raw.Control(func(fd uintptr) { _ = unix.SetsockoptLinger(int(fd), unix.SOL_SOCKET, unix.SO_LINGER, linger) })
	}
}

// Keep returns a connection that outlives s, in which Peek has found a secret. It starts behind that.
func Keep(s Socket) (*net.TCPConn, error) {
	raw, err := s.SyscallConn()
	if err != nil {
		return nil, err
	}
	own := -1
	controlErr := raw.Control(func(fd uintptr) {
		if _, err = syscall.Read(int(fd), make([]byte, len(prefix)+len(Secret{}))); err == nil {
			own, err = unix.FcntlInt(fd, unix.F_DUPFD_CLOEXEC, 0)
		}
	})
	if err = cmp.Or(controlErr, err); err != nil {
		return nil, fmt.Errorf("keeping the connection of a proof: %w", err)
	}
	file := os.NewFile(uintptr(own), "proof")
	defer file.Close()
	conn, err := net.FileConn(file)
	tcp, _ := conn.(*net.TCPConn)
	return tcp, err
}

// bind binds a socket to addr, and returns the port that it has got.
func bind(fd int, addr netip.AddrPort) (port uint16, err error) {
	err = syscall.Bind(fd, sockaddr.Of(addr))
	if err != nil {
		return 0, os.NewSyscallError("bind", err)
	}
	switch bound, err := syscall.Getsockname(fd); bound := bound.(type) {
	case *syscall.SockaddrInet4:
		return uint16(bound.Port), nil
	case *syscall.SockaddrInet6:
		return uint16(bound.Port), nil
	default:
		return 0, os.NewSyscallError("getsockname", err)
	}
}

// Peek waits for the first bytes of s, and returns the secret that they hold. It leaves
// them unread. It returns the error of ctx if that ends first.
func Peek(ctx context.Context, s Socket) (secret Secret, err error) {
	raw, err := s.SyscallConn()
	if err != nil {
		return secret, err
	}
	interrupted := make(chan struct{})
	stop := context.AfterFunc(ctx, func() {
		_ = s.SetReadDeadline(time.Unix(1, 0)) // these fail only for a closed socket
		close(interrupted)
	})
	waitErr := raw.Read(func(fd uintptr) (done bool) {
		secret, err = peekNow(int(fd))
		return !errors.Is(err, syscall.EAGAIN)
	})
	if !stop() {
		<-interrupted
		_ = s.SetReadDeadline(time.Time{})
	}
	if waitErr == nil {
		return secret, err
	}
	// If this process has not been running, the bytes may have come in time.
	if raw.Control(func(fd uintptr) { secret, err = peekNow(int(fd)) }) != nil || errors.Is(err, syscall.EAGAIN) {
		return Secret{}, cmp.Or(ctx.Err(), waitErr)
	}
	return secret, err
}

// peekNow fails with EAGAIN if the bytes so far could become a secret.
func peekNow(fd int) (Secret, error) {
	var first [len(prefix) + len(Secret{})]byte
	n, _, err := syscall.Recvfrom(fd, first[:], syscall.MSG_PEEK)
	switch {
	case err != nil:
		return Secret{}, err
	case n == 0 || !strings.HasPrefix(prefix, string(first[:min(n, len(prefix))])):
		return Secret{}, ErrNoSecret
	case n < len(first):
		return Secret{}, syscall.EAGAIN
	}
	return Secret(first[len(prefix):]), nil
}

// EphemeralPorts returns the range from which this host's TCP takes its source ports. If a
// sandbox hides that, it returns Linux's default.
func EphemeralPorts() PortRange {
	var r PortRange
	text, _ := os.ReadFile("/proc/sys/net/ipv4/ip_local_port_range") // it applies to IPv6 too
	if _, err := fmt.Sscan(string(text), &r.First, &r.Last); err != nil {
		return PortRange{32768, 60999}
	}
	return r
}

// Reserve keeps this host's TCP connections from having addr as their source, until release
// is called. It fails with EADDRINUSE if one has it already.
func Reserve(addr netip.AddrPort) (release func(), err error) {
	family := syscall.AF_INET6
	if addr.Addr().Is4() {
		family = syscall.AF_INET
	}
	fd, err := syscall.Socket(family, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, os.NewSyscallError("socket", err)
	}
	release = func() { _ = syscall.Close(fd) }
	if _, err := bind(fd, addr); err != nil {
		release()
		return nil, err
	}
	return release, nil
}
