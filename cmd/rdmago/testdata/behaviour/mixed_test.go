package behaviour

import (
	"errors"
	"fmt"
	"net"
	"os"
	"strings"
	"syscall"
	"testing"
)

// The tests in this file are named Case, since each needs its own value of RDMANET.

// RDMANET=only=127.0.0.2 and so on: the first address is selected, and the second is not.
func TestCaseOnly(t *testing.T) {
	selected, other, _ := strings.Cut(os.Getenv("ADDRESSES"), " ")
	for address, want := range map[string]string{selected: want, other: "tcp"} {
		client, server := connect(t, listen(t, address), net.Dial)
		wantCarrier(t, want, client, server)
	}
}

// A wildcard listener serves the clients that only= leaves on TCP.
func TestCaseWildcardServesTCP(t *testing.T) {
	l := listen(t, ":0")
	port := l.Addr().(*net.TCPAddr).Port
	client, server := connect(t, l, func(network, _ string) (net.Conn, error) { return net.Dial(network, fmt.Sprint("127.0.0.1:", port)) })
	wantCarrier(t, "tcp", client, server)
}

// On auto, either end may be a program that has only TCP.
func TestCaseFallback(t *testing.T) {
	plain := kernelListener(t)
	var calls int
	d := net.Dialer{Control: func(string, string, syscall.RawConn) error { calls++; return nil }}
	fellBack, _ := connect(t, plain, d.Dial)
	if calls != 1 {
		t.Errorf("Control ran %d times", calls)
	}

	// A socket that is bound to a device stays on TCP too.
	d.Control = func(_, _ string, raw syscall.RawConn) error {
		return raw.Control(func(fd uintptr) { check(syscall.BindToDevice(int(fd), "lo")) })
	}
	bound, accepted := connect(t, listen(t, "127.0.0.1:0"), d.Dial)

	for _, c := range []*net.TCPConn{fellBack, bound, accepted} {
		wantCarrier(t, "tcp", c)
		check(must(c.File()).Close())
		check(rawRead(c))
	}
}

// A pool that checks its idle connections with a raw read drops three, and then has TCP if
// auto allows that. A program that goes on with plain reads keeps RDMA.
func TestCasePool(t *testing.T) {
	pool, other := listen(t, "127.0.0.1:0"), listen(t, "127.0.0.1:0")
	for i := range 5 {
		c, _ := connect(t, pool, net.Dial)
		if i >= 3 && !strings.Contains(os.Getenv("RDMANET"), "network=") {
			wantCarrier(t, "tcp", c)
			check(rawRead(c))
		} else {
			wantOpError(t, rawRead(c), "raw-read", errors.ErrUnsupported)
		}
		check(c.Close())

		c, server := connect(t, other, net.Dial)
		wantOpError(t, rawRead(c), "raw-read", errors.ErrUnsupported)
		must(server.Write([]byte("x")))
		must(c.Read(make([]byte, 1)))
		check(c.Close())
	}
}

// The log must show that RDMA never listened, since it would have taken the other server's clients.
func TestCasePortOfAnotherServer(t *testing.T) {
	_, err := net.Listen("tcp", kernelListener(t).Addr().String())
	wantOpError(t, err, "listen", syscall.EADDRINUSE)
}

// On iWARP, only= with a prefix cannot give a wildcard listener both TCP and RDMA.
func TestCaseSharedPort(t *testing.T) {
	for _, address := range []string{":0", os.Getenv("ADDRESSES")} {
		if _, err := net.Listen("tcp", address); !errors.Is(err, syscall.EADDRINUSE) || !strings.Contains(err.Error(), "iWARP") {
			t.Errorf("got %v, want an error that names iWARP", err)
		}
	}
}

func TestCaseBadSetting(t *testing.T) {
	_, listenErr := net.Listen("tcp", "127.0.0.1:0")
	_, dialErr := net.Dial("tcp", "127.0.0.1:0")
	for _, err := range []error{listenErr, dialErr} {
		if _, ok := err.(*net.OpError); !ok || !strings.Contains(err.Error(), `RDMANET: "`+os.Getenv("RDMANET")) {
			t.Errorf("got %v, want a *net.OpError that names the setting", err)
		}
	}
	check(must(net.ListenPacket("udp", "127.0.0.1:0")).Close())
}
