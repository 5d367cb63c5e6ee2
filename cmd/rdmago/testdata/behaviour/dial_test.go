//go:build go1.26

package behaviour

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"
)

type dialFunc = func(network, address string) (net.Conn, error)

func TestWaysToDialAndListen(t *testing.T) {
	var multipath net.Dialer
	multipath.SetMultipathTCP(true)
	var single net.ListenConfig
	single.SetMultipathTCP(false)
	loopback := &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)}
	listeners := map[string]func() (net.Listener, error){
		"wildcard":      func() (net.Listener, error) { return net.Listen("tcp", ":0") },
		"wildcard4":     func() (net.Listener, error) { return net.Listen("tcp4", ":0") },
		"ListenTCP":     func() (net.Listener, error) { return net.ListenTCP("tcp", loopback) },
		"ListenTCP nil": func() (net.Listener, error) { return net.ListenTCP("tcp", nil) },
		"no MPTCP":      func() (net.Listener, error) { return single.Listen(t.Context(), "tcp", "localhost:0") },
	}
	dialers := map[string]dialFunc{
		"Dial":      net.Dial,
		"MPTCP":     multipath.Dial,
		"LocalAddr": (&net.Dialer{LocalAddr: loopback, KeepAlive: -1, Timeout: patience}).Dial,
		"DialTCP": func(network, address string) (net.Conn, error) {
			return net.DialTCP(network, nil, must(net.ResolveTCPAddr(network, address)))
		},
		"Dialer.DialTCP": func(network, address string) (net.Conn, error) {
			return new(net.Dialer).DialTCP(t.Context(), network, netip.AddrPort{}, netip.MustParseAddrPort(address))
		},
	}
	for listenName, listen := range listeners {
		l := must(listen()).(*net.TCPListener)
		defer l.Close()
		port := fmt.Sprint(":", l.Addr().(*net.TCPAddr).Port)
		try := func(name string, dial dialFunc, host string) {
			t.Run(listenName+"/"+name, func(t *testing.T) {
				client, server := connect(t, l, func(network, _ string) (net.Conn, error) { return dial(network, host+port) })
				wantCarrier(t, want, client, server)
			})
		}
		for name, dial := range dialers {
			try(name, dial, "127.0.0.1")
		}
		try("name", net.Dial, "localhost")
		try("no host", net.Dial, "")
	}
}

func TestDialFromAGivenPort(t *testing.T) {
	l, free := listen(t, "127.0.0.1:0"), listen(t, "127.0.0.1:0")
	check(free.Close())
	client, server := connect(t, l, (&net.Dialer{LocalAddr: free.Addr()}).Dial)
	wantCarrier(t, want, client, server)
	if server.RemoteAddr().String() != free.Addr().String() {
		t.Errorf("the dial came from %v, want %v", server.RemoteAddr(), free.Addr())
	}
}

func TestControlRunsOnceAndCanRefuse(t *testing.T) {
	var calls []string
	var verdict error
	control := func(network, address string, _ syscall.RawConn) error {
		calls = append(calls, network+" "+address)
		return verdict
	}
	lc, d := net.ListenConfig{Control: control}, net.Dialer{Control: control}
	l := must(lc.Listen(t.Context(), "tcp", "127.0.0.1:0"))
	defer l.Close()
	client, server := connect(t, l, d.Dial)
	wantCarrier(t, want, client, server)
	if got, want := strings.Join(calls, ", "), "tcp4 127.0.0.1:0, tcp4 "+l.Addr().String(); got != want {
		t.Errorf("Control got %q, want %q", got, want)
	}

	verdict = errors.New("forbidden")
	_, err := d.Dial("tcp", l.Addr().String())
	wantOpError(t, err, "dial", verdict)
	_, err = lc.Listen(t.Context(), "tcp", "127.0.0.1:0")
	wantOpError(t, err, "listen", verdict)
}

func TestListenerErrors(t *testing.T) {
	l := listen(t, "127.0.0.1:0")
	_, err := net.Listen("tcp", l.Addr().String())
	wantOpError(t, err, "listen", syscall.EADDRINUSE)

	check(l.SetDeadline(time.Now().Add(time.Millisecond)))
	_, err = l.Accept()
	wantOpError(t, err, "accept", os.ErrDeadlineExceeded)
	check(l.SetDeadline(time.Time{}))
	connect(t, l, net.Dial)

	time.AfterFunc(time.Millisecond, func() { check(l.Close()) })
	_, err = l.Accept()
	wantOpError(t, err, "accept", net.ErrClosed)
	wantOpError(t, l.Close(), "close", net.ErrClosed)

	closed := listen(t, "127.0.0.1:0")
	check(closed.Close())
	_, err = net.Dial("tcp", closed.Addr().String())
	wantOpError(t, err, "dial", syscall.ECONNREFUSED)
}

func TestAcceptWithoutADescriptorLosesNoConnection(t *testing.T) {
	l := listen(t, "127.0.0.1:0")
	client := must(net.Dial("tcp", l.Addr().String()))
	defer client.Close()
	must(client.Write([]byte("x")))
	// Close returns once the peer has the byte, so the listener needs no more descriptors.
	check(client.Close())

	var limit syscall.Rlimit
	check(syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit))
	check(syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: 0, Max: limit.Max}))
	_, err := l.Accept()
	check(syscall.Setrlimit(syscall.RLIMIT_NOFILE, &limit))
	if !errors.Is(err, syscall.EMFILE) || !err.(net.Error).Temporary() {
		t.Fatalf("got %v, want a temporary EMFILE", err)
	}

	check(l.SetDeadline(time.Now().Add(patience)))
	server, err := l.Accept()
	if errors.Is(err, syscall.EMFILE) { // on auto, the TCP half may have met the limit too
		server, err = l.Accept()
	}
	defer must(server, err).Close()
	if got := must(io.ReadAll(server)); string(got) != "x" {
		t.Errorf("read %q", got)
	}
}

func TestCancelledDialMakesNoConnection(t *testing.T) {
	if want == "tcp" {
		t.Skip("package net itself connects before it looks at the context")
	}
	l := listen(t, "127.0.0.1:0")
	ctx, cancel := context.WithCancel(t.Context())
	d := net.Dialer{Control: func(string, string, syscall.RawConn) error { cancel(); return nil }}
	_, err := d.DialContext(ctx, "tcp", l.Addr().String())
	wantOpError(t, err, "dial", context.Canceled)
	check(l.SetDeadline(time.Now().Add(50 * time.Millisecond)))
	_, err = l.Accept()
	wantOpError(t, err, "accept", os.ErrDeadlineExceeded)
}

func TestDroppedListenerIsClosed(t *testing.T) {
	address := must(net.Listen("tcp", "127.0.0.1:0")).Addr().String()
	for limit := time.Now().Add(patience); ; runtime.GC() {
		if l, err := net.Listen("tcp", address); err == nil {
			check(l.Close())
			return
		} else if !errors.Is(err, syscall.EADDRINUSE) || time.Now().After(limit) {
			t.Fatal(err)
		}
	}
}

// A server that reloads opens its new listener before it closes the old one.
func TestReusePort(t *testing.T) {
	old := must(reusePort.Listen(t.Context(), "tcp", "127.0.0.1:0"))
	l := must(reusePort.Listen(t.Context(), "tcp", old.Addr().String()))
	defer l.Close()
	check(old.Close())
	go serve(l, "A")
	if want == "rdma" {
		wantServers(t, l.Addr().String(), "A")
	} else if name, _, err := ask(l.Addr().String()); must(name, err) != "A" {
		t.Errorf("the answer is %q", name)
	}
}

func TestSynctestStaysOnTCP(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := listen(t, "127.0.0.1:0")
		client := must(net.Dial("tcp", l.Addr().String()))
		defer client.Close()
		server := must(l.Accept())
		defer server.Close()
		wantCarrier(t, "tcp", client, server)
	})
}

func TestNameResolutionStaysOnTCP(t *testing.T) {
	l := listen(t, "127.0.0.1:0")
	carriers := make(chan string, 100)
	resolver := net.Resolver{PreferGo: true, Dial: func(ctx context.Context, _, _ string) (net.Conn, error) {
		// It dials this test's listener whatever the system's servers are.
		c, err := new(net.Dialer).DialContext(ctx, "tcp", l.Addr().String())
		if errors.Is(err, syscall.ECONNREFUSED) { // the listener is on RDMA alone
			carriers <- "tcp"
		} else {
			carriers <- carrier(must(c, err))
			c.Close()
		}
		return nil, errors.New("no server")
	}}
	resolver.LookupTXT(t.Context(), "rdmago.test.")
	if got := <-carriers; got != "tcp" {
		t.Errorf("the resolver dialled %s", got)
	}
}
