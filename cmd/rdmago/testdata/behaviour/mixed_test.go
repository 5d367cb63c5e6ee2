package behaviour

import (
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
	socket := must(syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM, 0))
	file := os.NewFile(uintptr(socket), "listener")
	defer file.Close()
	check(syscall.Bind(socket, &syscall.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}}))
	check(syscall.Listen(socket, 1))
	plain := must(net.FileListener(file))
	defer plain.Close()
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
		check(must(c.SyscallConn()).Read(func(uintptr) bool { return true }))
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
