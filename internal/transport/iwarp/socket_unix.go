//go:build linux || darwin

package iwarp

import (
	"errors"
	"io"
	"net"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/rdmanet/rdmanet/internal/os/sockets"
)

// A directSocket makes the system calls itself, and leaves only the waiting to
// package net.
type directSocket struct {
	conn *net.TCPConn
	raw  syscall.RawConn
	fd   int // valid until close
	sent sockets.SendWatch
}

func newSocket(conn *net.TCPConn, staged bool) (socket, error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return nil, err
	}
	s := &directSocket{conn: conn, raw: raw}
	if err := raw.Control(func(fd uintptr) { s.fd = int(fd) }); err != nil {
		return nil, err
	}
	if staged {
		return newStagedSocket(conn, func(pieces [][]byte) (int, error) { return s.write(pieces, false) }), nil
	}
	return s, nil
}

func (s *directSocket) read(pieces [][]byte) (n int, err error) {
	if len(pieces) == 1 {
		n, err = unix.Read(s.fd, pieces[0])
	} else {
		n, err = unix.Readv(s.fd, pieces)
	}
	if n == 0 && err == nil {
		return 0, io.EOF
	}
	return moved(n, err)
}

func (s *directSocket) write(pieces [][]byte, record bool) (int, error) {
	return moved(sockets.Send(s.fd, pieces, record))
}

func (s *directSocket) allSent() bool { return s.sent.AllSent(s.fd) }

// moved takes the result of a call that never sleeps, and so is never interrupted.
func moved(n int, err error) (int, error) {
	if errors.Is(err, unix.EAGAIN) {
		return 0, nil
	}
	return max(n, 0), err
}

func (s *directSocket) awaitRead(step func(uintptr) bool) error { return s.raw.Read(step) }

func (s *directSocket) awaitWrite(step func(uintptr) bool) error { return s.raw.Write(step) }

func (s *directSocket) segmentSize() int {
	size, err := unix.GetsockoptInt(s.fd, unix.IPPROTO_TCP, unix.TCP_MAXSEG)
	if err != nil {
		return commonSegment
	}
	return size
}

func (s *directSocket) interrupt() { _ = s.conn.SetReadDeadline(longAgo) } // fails only once closed

func (s *directSocket) close() { s.conn.Close() }

// setTOS returns a Control function for package net. Accepted sockets inherit
// the value from their listener.
func setTOS(tos uint8) func(network, address string, c syscall.RawConn) error {
	if tos == 0 {
		return nil
	}
	return func(network, _ string, c syscall.RawConn) error {
		var err error
		set := func(fd uintptr) {
			// On an IPv6 socket this serves IPv4 peers, where the system allows it.
			err = unix.SetsockoptInt(int(fd), unix.IPPROTO_IP, unix.IP_TOS, int(tos))
			if network == "tcp6" {
				err = unix.SetsockoptInt(int(fd), unix.IPPROTO_IPV6, unix.IPV6_TCLASS, int(tos))
			}
		}
		if err := c.Control(set); err != nil {
			return err
		}
		return os.NewSyscallError("setsockopt", err)
	}
}
