package behaviour

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"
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

func setsockopt(set func(fd int) error) func(string, string, syscall.RawConn) error {
	return func(_, _ string, raw syscall.RawConn) error {
		return raw.Control(func(fd uintptr) { check(set(int(fd))) })
	}
}

// A listener with a TCP_MD5SIG key serves the clients that have the key, and no others.
func TestCaseMD5Key(t *testing.T) {
	setKey := setsockopt(func(fd int) error {
		const key = "an example key"
		var option [216]byte // struct tcp_md5sig
		binary.NativeEndian.PutUint16(option[0:], syscall.AF_INET)
		copy(option[4:], loopback[:])
		binary.NativeEndian.PutUint16(option[130:], uint16(len(key)))
		copy(option[136:], key)
		return syscall.SetsockoptString(fd, syscall.IPPROTO_TCP, syscall.TCP_MD5SIG, string(option[:]))
	})
	config := net.ListenConfig{Control: setKey}
	config.SetMultipathTCP(false) // it has no signatures
	l := must(config.Listen(t.Context(), "tcp4", "127.0.0.1:0"))
	defer l.Close()
	if _, err := net.DialTimeout("tcp4", l.Addr().String(), time.Second); !os.IsTimeout(err) {
		t.Errorf("the client without the key got %v, want a timeout", err)
	}
	client, server := connect(t, l, (&net.Dialer{Control: setKey}).Dial)
	wantCarrier(t, "tcp", client, server)
}

// A listener with TCP_DEFER_ACCEPT never gets the connection of a proof, which becomes the client's own.
func TestCaseDeferredAccept(t *testing.T) {
	config := net.ListenConfig{Control: setsockopt(func(fd int) error {
		return syscall.SetsockoptInt(fd, syscall.IPPROTO_TCP, syscall.TCP_DEFER_ACCEPT, int(patience.Seconds()))
	})}
	l := must(config.Listen(t.Context(), "tcp4", "127.0.0.1:0"))
	defer l.Close()
	d := net.Dialer{Control: setsockopt(func(fd int) error { return syscall.SetsockoptInt(fd, syscall.IPPROTO_TCP, tcpUserTimeout, 70000) })}
	client, server := connect(t, l, func(network, address string) (net.Conn, error) {
		c := must(d.Dial(network, address))
		go sendPayload(c.(*net.TCPConn))
		return c, nil
	})
	wantCarrier(t, "tcp", client, server)
	wantPayload(t, server)
	control(client, func(fd int) {
		if timeout := must(syscall.GetsockoptInt(fd, syscall.IPPROTO_TCP, tcpUserTimeout)); timeout != 70000 {
			t.Errorf("the socket has lost its option, and has the timeout %d", timeout)
		}
	})
	if got, want := server.RemoteAddr().String(), client.LocalAddr().String(); got != want {
		t.Errorf("the server's client is %s, want %s", got, want)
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
