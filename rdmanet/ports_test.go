package rdmanet_test

import (
	"context"
	"fmt"
	"net"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/net/nettest"

	"github.com/rdmanet/rdmanet/rdmanet"
)

// A bindAddr is an address to listen on, with the 4 or 6 of its network.
type bindAddr struct{ version, host string }

func (b bindAddr) listen(tr transport, port string, cfg rdmanet.Config) (net.Listener, error) {
	return (&rdmanet.ListenConfig{Config: cfg}).Listen(context.Background(), tr.network+b.version, net.JoinHostPort(b.host, port))
}

// reaches checks that a dial to the address of ln is accepted by ln.
func (b bindAddr) reaches(t *testing.T, tr transport, ln net.Listener) {
	t.Helper()
	client := dial(t, rdmanet.Dialer{}, tr.network+b.version, net.JoinHostPort(b.host, portOf(ln)))
	exchange(t, client, accept(t, ln))
}

// withHostPorts runs a test on TCP, and on the transport whose ports are the host's.
func withHostPorts(t *testing.T, test func(*testing.T, transport)) {
	if runtime.GOOS != "linux" || !nettest.SupportsIPv6() {
		t.Skip("this test needs IPv6, and Linux's many loopback addresses")
	}
	betweenProcesses(t, test)
	runOn(t, test, tcp)
}

func TestOnePortOnTwoAddresses(t *testing.T) {
	pairs := [][2]bindAddr{
		{{"4", "0.0.0.0"}, {"6", "::"}},
		{{"4", "0.0.0.0"}, {"", "::1"}},
		{{"6", "::"}, {"", "127.0.0.1"}},
		{{"", "127.0.0.1"}, {"", "::1"}},
		{{"", "127.0.0.1"}, {"", "127.0.0.2"}},
	}
	withHostPorts(t, func(t *testing.T, tr transport) {
		pairs := pairs
		if own := (bindAddr{"", tr.host}); tr == rdma {
			pairs = append(pairs, [2]bindAddr{own, {"", "127.0.0.1"}}, [2]bindAddr{own, {"", "::1"}}, [2]bindAddr{own, {"6", "::"}})
		}
		for _, pair := range pairs {
			for _, p := range [][2]bindAddr{pair, {pair[1], pair[0]}} {
				t.Run(fmt.Sprint(p), func(t *testing.T) { sharePort(t, tr, p[0], p[1]) })
			}
		}
	})
}

func sharePort(t *testing.T, tr transport, a, b bindAddr) {
	first, err := a.listen(tr, "0", rdmanet.Config{})
	must(t, err)
	defer first.Close()
	port := portOf(first)
	second, err := b.listen(tr, port, rdmanet.Config{TOS: 0x60, AckTimeout: time.Second})
	must(t, err)
	defer second.Close()
	a.reaches(t, tr, first)
	b.reaches(t, tr, second)
	for _, taken := range []bindAddr{a, b, {}} {
		_, err := taken.listen(tr, port, rdmanet.Config{})
		wantOpError(t, err, "listen", syscall.EADDRINUSE)
	}

	must(t, first.Close())
	_, err = rdmanet.DialTimeout(tr.network+a.version, strings.Replace(first.Addr().String(), "[::]", "[::1]", 1), patience)
	wantErr(t, err, syscall.ECONNREFUSED)
	b.reaches(t, tr, second)

	must(t, second.Close())
	all, err := bindAddr{}.listen(tr, port, rdmanet.Config{})
	must(t, err)
	must(t, all.Close())
}

// The first listener decides what the process binds, and later ones must manage with that.
func TestWildcardAfterTheFirstListenerHasGone(t *testing.T) {
	withHostPorts(t, func(t *testing.T, tr transport) {
		first := tr.listen(t, rdmanet.ListenConfig{})
		loopback := listen(t, rdmanet.ListenConfig{}, tr.network, "[::1]:"+portOf(first))
		must(t, first.Close())
		wildcard := listen(t, rdmanet.ListenConfig{}, tr.network+"4", ":"+portOf(first))
		bindAddr{"", tr.host}.reaches(t, tr, wildcard)
		bindAddr{"", "127.0.0.1"}.reaches(t, tr, wildcard)
		bindAddr{"", "::1"}.reaches(t, tr, loopback)
	})
}

func TestSharedPortRefusesAForeignAddress(t *testing.T) {
	withHostPorts(t, func(t *testing.T, tr transport) {
		ln := listen(t, rdmanet.ListenConfig{}, tr.network, "127.0.0.1:0")
		_, err := rdmanet.Listen(tr.network, "203.0.113.77:"+portOf(ln))
		wantOpError(t, err, "listen", syscall.EADDRNOTAVAIL, rdmanet.ErrUnavailable)
	})
}

func TestDroppedListenerIsClosed(t *testing.T) {
	host, _ := autoFabric(t)
	runOn(t, func(t *testing.T, tr transport) {
		ln, err := rdmanet.Listen(tr.network, net.JoinHostPort(tr.host, "0"))
		must(t, err)
		address := ln.Addr().String()
		eventually(t, func() error {
			runtime.GC()
			again, err := rdmanet.Listen(tr.network, address)
			if err != nil {
				wantErr(t, err, syscall.EADDRINUSE)
				return err
			}
			return again.Close()
		})
	}, append(ours(), tcp, transport{"auto", host})...)
}

// collect runs the garbage collector, and gives cleanups the time to run.
func collect() {
	for range 2 {
		runtime.GC()
		letBlock()
	}
}

func TestAcceptKeepsItsListener(t *testing.T) {
	likeTCP(t, func(t *testing.T, tr transport) {
		ln, err := rdmanet.Listen(tr.network, net.JoinHostPort(tr.host, "0"))
		must(t, err)
		address := ln.Addr().String()
		var server net.Conn
		accepted := make(chan error, 1)
		go func(ln net.Listener) {
			var err error
			server, err = ln.Accept()
			accepted <- err
		}(ln)
		collect()
		client := dial(t, rdmanet.Dialer{}, tr.network, address)
		err = <-accepted
		exchange(t, client, keep(t, server, err))
	})
}
