// Package behaviour tests package net from inside a program that rdmago has built.
// The tests of rdmago run it with several values of RDMANET, and with WANT set to
// what should then carry its connections: "rdma", "soft" or "tcp".
package behaviour

import (
	"bytes"
	"context"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"syscall"
	"testing"
	"time"
)

var want = os.Getenv("WANT")

// patience bounds every wait. It is for a hang, not for speed.
const patience = time.Minute

func must[T any](v T, err error) T {
	check(err)
	return v
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func control(c syscall.Conn, f func(fd int)) {
	check(must(c.SyscallConn()).Control(func(fd uintptr) { f(int(fd)) }))
}

// carrier says what carries c. Only the kernel's word counts for TCP.
func carrier(c net.Conn) string {
	var peer syscall.Sockaddr
	control(c.(*net.TCPConn), func(fd int) { peer = must(syscall.Getpeername(fd)) })
	if file, err := c.(*net.TCPConn).File(); err == nil && portOf(peer) == c.RemoteAddr().(*net.TCPAddr).Port {
		file.Close()
		return "tcp"
	}
	network, _, _ := c.(interface {
		RDMANetInfo() (string, string, int64)
	}).RDMANetInfo()
	return network
}

func portOf(address syscall.Sockaddr) int {
	if v4, ok := address.(*syscall.SockaddrInet4); ok {
		return v4.Port
	}
	return address.(*syscall.SockaddrInet6).Port
}

func wantCarrier(t *testing.T, want string, conns ...net.Conn) {
	t.Helper()
	for _, c := range conns {
		if got := carrier(c); got != want {
			t.Errorf("%v to %v is on %q, want %q", c.LocalAddr(), c.RemoteAddr(), got, want)
		}
	}
}

func listen(t *testing.T, address string) *net.TCPListener {
	l := must(net.Listen("tcp", address))
	t.Cleanup(func() { l.Close() })
	return l.(*net.TCPListener)
}

var loopback = [4]byte{127, 0, 0, 1}

func kernelSocket() (int, *os.File) {
	fd := must(syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM, 0))
	return fd, os.NewFile(uintptr(fd), "socket")
}

// kernelListener returns a listener that has TCP alone, whatever RDMANET says.
func kernelListener(t *testing.T) net.Listener {
	plain := context.WithValue(context.Background(), "rdmanet: plain TCP", true) // as a copy of rdmanet in the program does
	l := must(new(net.ListenConfig).Listen(plain, "tcp", "127.0.0.1:0"))
	t.Cleanup(func() { l.Close() })
	return l
}

func rawRead(c *net.TCPConn) error {
	return must(c.SyscallConn()).Read(func(uintptr) bool { return true })
}

// connect returns the two ends of a new connection to l, which dial makes.
func connect(t *testing.T, l net.Listener, dial func(network, address string) (net.Conn, error)) (client, server *net.TCPConn) {
	client = must(dial("tcp", l.Addr().String())).(*net.TCPConn)
	server = must(l.Accept()).(*net.TCPConn)
	for _, c := range []net.Conn{client, server} {
		check(c.SetDeadline(time.Now().Add(patience)))
		t.Cleanup(func() { c.Close() })
	}
	return client, server
}

func pair(t *testing.T) (client, server *net.TCPConn) {
	client, server = connect(t, listen(t, "127.0.0.1:0"), net.Dial)
	wantCarrier(t, want, client, server)
	return client, server
}

// payload is larger than a connection's buffers.
var payload = func() []byte {
	b := make([]byte, 1<<20+17)
	rand.NewChaCha8([32]byte{}).Read(b)
	return b
}()

func sendPayload(c *net.TCPConn) {
	must(c.Write(payload))
	c.CloseWrite() // a test that needs no EOF may have ended
}

func wantPayload(t *testing.T, r io.Reader) {
	t.Helper()
	if got, err := io.ReadAll(r); err != nil || !bytes.Equal(got, payload) {
		t.Errorf("read %d bytes and %v, want the %d of the payload", len(got), err, len(payload))
	}
}
