package rdmanet_test

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"runtime"
	"strconv"
	"syscall"
	"testing"
	"time"

	"golang.org/x/net/nettest"

	"github.com/rdmanet/rdmanet/rdmanet"
)

func portOf(ln net.Listener) string { return strconv.Itoa(ln.Addr().(*net.TCPAddr).Port) }

func TestDialNeedsNoAccept(t *testing.T) {
	likeTCP(t, func(t *testing.T, tr transport) {
		ln := tr.listen(t, rdmanet.ListenConfig{})
		for range 5 {
			c := dial(t, rdmanet.Dialer{}, tr.network, ln.Addr().String())
			write(t, c, pattern(40_000))
			must(t, c.Close())
		}
		for range 5 {
			c := accept(t, ln)
			expect(t, c, pattern(40_000))
			expectEOF(t, c)
		}
	})
}

func TestListenerClose(t *testing.T) {
	likeTCP(t, func(t *testing.T, tr transport) {
		ln := tr.listen(t, rdmanet.ListenConfig{})
		address := ln.Addr().String()
		client, server := dial(t, rdmanet.Dialer{}, tr.network, address), accept(t, ln)
		unaccepted := dial(t, rdmanet.Dialer{}, tr.network, address)
		must(t, ln.Close())

		_, err := ln.Accept()
		wantOpError(t, err, "accept", net.ErrClosed)
		wantOpError(t, ln.Close(), "close", net.ErrClosed)
		_, err = unaccepted.Read(make([]byte, 1))
		wantOpError(t, err, "read", syscall.ECONNRESET)
		_, err = rdmanet.DialTimeout(tr.network, address, patience)
		wantOpError(t, err, "dial", syscall.ECONNREFUSED)
		exchange(t, client, server)
	})
}

func TestListenerCloseInterruptsAcceptAndFreesThePort(t *testing.T) {
	likeTCP(t, func(t *testing.T, tr transport) {
		ln := tr.listen(t, rdmanet.ListenConfig{})
		_, err := rdmanet.Listen(tr.network, ln.Addr().String())
		wantOpError(t, err, "listen", syscall.EADDRINUSE)

		wait := start(t, func() error { _, err := ln.Accept(); return err })
		letBlock()
		must(t, ln.Close())
		wantOpError(t, wait(), "accept", net.ErrClosed)
		listen(t, rdmanet.ListenConfig{}, tr.network, ln.Addr().String())
	})
}

// A server that restarts finds its old connections still around.
func TestListenAgainBesideOldConnections(t *testing.T) {
	likeTCP(t, func(t *testing.T, tr transport) {
		client, server := tr.pair(t)
		ln := listen(t, rdmanet.ListenConfig{}, tr.network, server.LocalAddr().String())
		exchange(t, dial(t, rdmanet.Dialer{}, tr.network, ln.Addr().String()), accept(t, ln))
		exchange(t, client, server)
	})
}

func TestDialToAFullBacklogWaits(t *testing.T) {
	onOurs(t, func(t *testing.T, tr transport) {
		for _, d := range []rdmanet.Dialer{{}, {Config: rdmanet.Config{DisableSharing: true}}} {
			ln := tr.listen(t, rdmanet.ListenConfig{Backlog: 3})
			for range 3 {
				write(t, dial(t, d, tr.network, ln.Addr().String()), []byte("early"))
			}
			d.Timeout = 50 * time.Millisecond
			_, err := d.Dial(tr.network, ln.Addr().String())
			wantOpError(t, err, "dial", context.DeadlineExceeded)

			d.Timeout = patience
			var late net.Conn
			dialLate := func() (err error) { late, err = d.Dial(tr.network, ln.Addr().String()); return err }
			wait := start(t, dialLate)
			letBlock()
			expect(t, accept(t, ln), []byte("early"))
			err = wait()
			write(t, keep(t, late, err), []byte("late"))

			wait = start(t, dialLate)
			letBlock()
			must(t, ln.Close())
			wantOpError(t, wait(), "dial", syscall.ECONNREFUSED)
		}
	})
}

func TestDialContext(t *testing.T) {
	likeTCP(t, func(t *testing.T, tr transport) {
		ln := tr.listen(t, rdmanet.ListenConfig{})
		var d rdmanet.Dialer
		ctx, cancel := context.WithCancel(t.Context())
		c, err := d.DialContext(ctx, tr.network, ln.Addr().String())
		cancel()
		exchange(t, keep(t, c, err), accept(t, ln))

		_, err = d.DialContext(ctx, tr.network, ln.Addr().String())
		wantOpError(t, err, "dial", context.Canceled)
		// The clock of Windows is so coarse that a dial can end within a nanosecond.
		_, err = rdmanet.DialTimeout(tr.network, ln.Addr().String(), -time.Nanosecond)
		if wantOpError(t, err, "dial", context.DeadlineExceeded); !os.IsTimeout(err) {
			t.Errorf("%v is not a timeout", err)
		}
	})
}

func TestLocalAddr(t *testing.T) {
	likeTCP(t, func(t *testing.T, tr transport) {
		ln, spare := tr.listen(t, rdmanet.ListenConfig{}), tr.listen(t, rdmanet.ListenConfig{})
		must(t, spare.Close())
		dial(t, rdmanet.Dialer{LocalAddr: spare.Addr()}, tr.network, ln.Addr().String())
		if from := accept(t, ln).RemoteAddr(); from.String() != spare.Addr().String() {
			t.Errorf("dialled from %v, not %v", from, spare.Addr())
		}
	})
}

// rdma_cm has no loopback, so this is for the networks that begin on TCP.
func TestLoopbackFromAnotherAddressOfThisHost(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("other systems may not route between loopback and an interface")
	}
	addrs, err := net.InterfaceAddrs()
	must(t, err)
	transports := []transport{tcp, soft}
	if rdmaAddr != "" && rdmaNetwork == "verbs" {
		transports = append(transports, rdma)
	}
	runOn(t, func(t *testing.T, tr transport) {
		ln := listen(t, rdmanet.ListenConfig{}, tr.network, "127.0.0.1:0")
		for _, addr := range addrs {
			if ip := addr.(*net.IPNet).IP; ip.To4() != nil && !ip.IsLinkLocalUnicast() {
				dial(t, rdmanet.Dialer{LocalAddr: &net.TCPAddr{IP: ip}}, tr.network, ln.Addr().String())
				if from := accept(t, ln).RemoteAddr().(*net.TCPAddr); !from.IP.Equal(ip) {
					t.Errorf("dialled from %v, not %v", from, ip)
				}
			}
		}
	}, transports...)
}

func TestLoopbackAndWildcard(t *testing.T) {
	cases := []struct {
		version, listen, dial string
		want                  string // the address that both ends report; empty if refused
	}{
		{"", "localhost", "localhost", "127.0.0.1"},
		{"", "", "127.0.0.1", "127.0.0.1"},
		{"", "0.0.0.0", "", "127.0.0.1"},
		{"4", "", "0.0.0.0", "127.0.0.1"},
		{"", "", "::1", "::1"},
		{"6", "::1", "::1", "::1"},
		{"6", "", "::1", "::1"},
		{"", "127.0.0.1", "::1", ""},
		{"4", "", "::1", ""},
		{"6", "", "127.0.0.1", ""},
	}
	likeTCP(t, func(t *testing.T, tr transport) {
		for _, tc := range cases {
			t.Run(fmt.Sprint(tc), func(t *testing.T) {
				if (tc.version == "6" || tc.dial == "::1") && !nettest.SupportsIPv6() {
					t.Skip("this host has no IPv6")
				}
				ln := listen(t, rdmanet.ListenConfig{}, tr.network+tc.version, net.JoinHostPort(tc.listen, "0"))
				c, err := rdmanet.DialTimeout(tr.network, net.JoinHostPort(tc.dial, portOf(ln)), patience)
				if tc.want == "" {
					wantOpError(t, err, "dial", syscall.ECONNREFUSED)
					return
				}
				client, server := keep(t, c, err), accept(t, ln)
				exchange(t, client, server)
				for _, addr := range []net.Addr{client.LocalAddr(), client.RemoteAddr(), server.LocalAddr(), server.RemoteAddr()} {
					if addr.(*net.TCPAddr).IP.String() != tc.want {
						t.Errorf("address %v, want %s", addr, tc.want)
					}
				}
			})
		}
	})
}

func TestLoopbackListenerIsOnlyOnLoopback(t *testing.T) {
	tr := ours()[0]
	ln := listen(t, rdmanet.ListenConfig{}, tr.network, "127.0.0.1:0")
	_, err := rdmanet.DialTimeout(tr.network, net.JoinHostPort(tr.host, portOf(ln)), patience)
	wantErr(t, err, syscall.ECONNREFUSED)

	ln = listen(t, rdmanet.ListenConfig{}, "sim", "127.0.0.1:0")
	stranger := rdmanet.Dialer{LocalAddr: net.TCPAddrFromAddrPort(netip.MustParseAddrPort("192.0.2.2:0"))}
	_, err = stranger.Dial("sim", ln.Addr().String())
	wantErr(t, err, syscall.ECONNREFUSED)
}

func TestHTTP(t *testing.T) {
	likeTCP(t, func(t *testing.T, tr transport) {
		ln, err := rdmanet.Listen("tcp", tr.network+"://"+net.JoinHostPort(tr.host, "0"))
		must(t, err)
		server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			_, _ = w.Write(body)
		})}
		served := start(t, func() error { return server.Serve(ln) })
		dialer := rdmanet.Dialer{Network: tr.network}
		client := &http.Client{Transport: &http.Transport{DialContext: dialer.DialContext}, Timeout: patience}
		for _, size := range []int{0, 10, 1 << 20} {
			resp, err := client.Post("http://"+ln.Addr().String(), "", io.LimitReader(patternReader(), int64(size)))
			must(t, err)
			expect(t, resp.Body, pattern(size))
			expectEOF(t, resp.Body)
			must(t, resp.Body.Close())
		}
		must(t, server.Shutdown(testContext(t)))
		wantErr(t, served(), http.ErrServerClosed)
	})
}
