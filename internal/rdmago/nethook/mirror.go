//go:build linux

package nethook

import (
	"errors"
	"io"
	"net/netip"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rdmanet/rdmanet/internal/os/sockaddr"
	"github.com/rdmanet/rdmanet/internal/os/sockets"
)

// A mirror is a pair of connected sockets, through which the program sees a copy of a stream's
// unread bytes, or its end. No call of it waits for the program.
type mirror struct {
	theirs, ours int // ours is -1 once it has been closed
}

// loopbackPatience bounds the wait for a packet on loopback, which normally arrives within the call that sends it.
const loopbackPatience = time.Second

var errLoopback = errors.New("the loopback interface does not carry TCP")

// newUnixMirror returns a mirror that is quick to use. The caller owns both of its sockets.
func newUnixMirror() (*mirror, error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, os.NewSyscallError("socketpair", err)
	}
	return &mirror{fds[0], fds[1]}, nil
}

// newTCPMirror connects an unconnected TCP socket to this host's address ip, over the loopback interface.
// A loopback address would make a remote peer look local. The caller must call disconnect.
func newTCPMirror(socket, family int, ip netip.Addr) (*mirror, error) {
	listener, err := unix.Socket(family, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	defer unix.Close(listener)
	address, err := listenOn(listener, family, ip)
	if err != nil {
		return nil, err
	}
	m := &mirror{socket, -1}
	err = unix.Connect(socket, address)
	if errors.Is(err, unix.EINPROGRESS) {
		err = await(listener, unix.POLLIN)
	}
	var peer unix.Sockaddr
	if err == nil {
		m.ours, peer, err = unix.Accept4(listener, unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC)
	}
	if own, _ := unix.Getsockname(socket); err != nil || !sameAddress(own, peer) { // another process may have been quicker
		m.disconnect()
		return nil, errLoopback
	}
	return m, nil
}

// listenOn listens on a free port of ip, and returns that address.
func listenOn(listener, family int, ip netip.Addr) (unix.Sockaddr, error) {
	if family == unix.AF_INET6 && ip.Is4() {
		ip = netip.AddrFrom16(ip.As16())
	}
	err := syscall.Bind(listener, sockaddr.Of(netip.AddrPortFrom(ip, 0)))
	if err == nil {
		err = unix.Listen(listener, 1)
	}
	if err != nil {
		return nil, err
	}
	return unix.Getsockname(listener)
}

func sameAddress(a, b unix.Sockaddr) bool {
	switch a := a.(type) {
	case *unix.SockaddrInet4:
		b, ok := b.(*unix.SockaddrInet4)
		return ok && a.Addr == b.Addr && a.Port == b.Port
	case *unix.SockaddrInet6:
		b, ok := b.(*unix.SockaddrInet6)
		return ok && a.Addr == b.Addr && a.Port == b.Port
	}
	return false
}

// await waits for something that the mirror itself has set off.
func await(fd int, events int16) error {
	for {
		n, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: events}}, int(loopbackPatience.Milliseconds()))
		switch {
		case errors.Is(err, unix.EINTR):
		case n == 0:
			return errLoopback
		default:
			return err
		}
	}
}

// show makes theirs readable with a start of unread, or else with end. It returns the length of that start.
func (m *mirror) show(unread []byte, end error) (int, error) {
	switch {
	case len(unread) > 0:
		return unix.SendmsgN(m.ours, unread, nil, nil, unix.MSG_NOSIGNAL)
	case end == io.EOF: //nolint:errorlint // only the bare EOF is an orderly end
		return 0, unix.Shutdown(m.ours, unix.SHUT_WR)
	case end != nil: // a socket of either kind resets its peer if it is closed with a byte unread
		_, _ = unix.SendmsgN(m.theirs, []byte{0}, nil, nil, unix.MSG_NOSIGNAL)
		_ = await(m.ours, unix.POLLIN)
		m.closeOurs()
	}
	return 0, nil
}

// awaitShown waits until TCP has carried what show has sent.
func (m *mirror) awaitShown(shown int, end error) error {
	if arrived, _ := unix.IoctlGetInt(m.theirs, unix.SIOCINQ); arrived == shown && end == nil {
		return nil
	}
	return await(m.theirs, unix.POLLIN)
}

// push has TCP send what the program has written, even if that has corked the socket. It reports
// whether there was any, and if so waits until ours has a start of it.
func (m *mirror) push() (pushed bool, err error) {
	if unsent, _ := unix.IoctlGetInt(m.theirs, unix.SIOCOUTQNSD); unsent == 0 || m.ours < 0 {
		return false, nil
	}
	noDelay, _ := unix.GetsockoptInt(m.theirs, unix.IPPROTO_TCP, unix.TCP_NODELAY) // a TCP socket refuses none of these
	_ = unix.SetsockoptInt(m.theirs, unix.IPPROTO_TCP, unix.TCP_NODELAY, 1)
	_ = unix.SetsockoptInt(m.theirs, unix.IPPROTO_TCP, unix.TCP_NODELAY, noDelay)
	return true, await(m.ours, unix.POLLIN)
}

// takeBack removes what the program has left of the bytes that were shown, and returns how many it has read.
func (m *mirror) takeBack(shown []byte) int {
	if len(shown) == 0 {
		return 0
	}
	left, _, _ := unix.Recvfrom(m.theirs, shown, unix.MSG_DONTWAIT) // it fails if none is left
	return len(shown) - max(left, 0)
}

// forward passes on to w what the program has written to theirs, and reports whether it has shut that down.
func (m *mirror) forward(w io.Writer, buf []byte) (shutDown bool, err error) {
	for m.ours >= 0 && err == nil {
		n, _, readErr := unix.Recvfrom(m.ours, buf, unix.MSG_DONTWAIT)
		if readErr != nil || n == 0 {
			return readErr == nil, nil
		}
		_, err = w.Write(buf[:n])
	}
	return false, err
}

func (m *mirror) closeOurs() {
	if m.ours >= 0 {
		_ = unix.Close(m.ours)
		m.ours = -1
	}
}

// close ends a mirror of Unix sockets.
func (m *mirror) close() {
	m.closeOurs()
	_ = unix.Close(m.theirs)
}

// disconnect ends a mirror of TCP sockets. A duplicate that the program has made of theirs then
// fails every read and write, and so cannot lose a byte.
func (m *mirror) disconnect() {
	sockets.Disconnect(m.theirs)
	m.closeOurs()
}
