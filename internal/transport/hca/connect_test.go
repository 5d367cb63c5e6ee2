//go:build linux

package hca

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"strconv"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/rdmanet/rdmanet/internal/transport/fabric"
	"github.com/rdmanet/rdmanet/internal/transport/fabrictest"
)

func wantData(t *testing.T, got []byte, want string) {
	t.Helper()
	if string(bytes.TrimRight(got, "\x00")) != want {
		t.Fatalf("got private data %q, want %q", got, want)
	}
}

func TestPrivateData(t *testing.T) {
	l := listen(t, deviceAddr(t), testOptions)
	_, answered := dial(t.Context(), t, l.Addr(), testOptions)
	r := fabrictest.NextRequest(t, l)
	wantData(t, r.Data(), "hello")
	if local, _ := r.Addrs(); local != l.Addr() || !r.SameHost() {
		t.Errorf("a request to %v has address %v, and SameHost %v", l.Addr(), local, r.SameHost())
	}
	accept(t, r)
	a := fabrictest.Receive(t, answered, "answer")
	check(t, a.Err)
	wantData(t, a.Data, "welcome")
}

func TestReject(t *testing.T) {
	l := listen(t, deviceAddr(t), testOptions)
	reason := string(bytes.Repeat([]byte("no"), fabric.MaxPrivateData/2))
	for _, opened := range []bool{false, true} {
		_, answered := dial(t.Context(), t, l.Addr(), testOptions)
		r := fabrictest.NextRequest(t, l)
		if opened {
			ep, err := r.Open()
			check(t, err)
			newEnd(t, ep)
		}
		r.Reject([]byte(reason))
		var rejected *fabric.RejectedError
		if err := result(t, answered); !errors.As(err, &rejected) {
			t.Fatalf("got %v, want a rejection", err)
		}
		wantData(t, rejected.Data, reason)
	}
}

func TestNobodyListens(t *testing.T) {
	l := listen(t, deviceAddr(t), testOptions)
	check(t, l.Close())
	_, err := l.Next()
	wantErr(t, err, net.ErrClosed)
	_, answered := dial(t.Context(), t, l.Addr(), testOptions)
	err = result(t, answered)
	wantErr(t, err, syscall.ECONNREFUSED)
	if errors.As(err, new(*fabric.RejectedError)) {
		t.Error("the error claims that something listens")
	}
}

func TestBacklogAndClose(t *testing.T) {
	opts := testOptions
	opts.Backlog = 1
	l := listen(t, deviceAddr(t), opts)
	_, waiting := dial(t.Context(), t, l.Addr(), opts)
	_, other := dial(t.Context(), t, l.Addr(), opts)
	select {
	case a := <-other:
		wantErr(t, a.Err, syscall.ECONNREFUSED)
	case a := <-waiting:
		wantErr(t, a.Err, syscall.ECONNREFUSED)
		waiting = other
	case <-time.After(fabrictest.Patience):
		t.Fatal("a request beyond the backlog was kept")
	}
	check(t, l.Close())
	wantErr(t, result(t, waiting), syscall.ECONNREFUSED)
}

func TestCancelHandshake(t *testing.T) {
	l := listen(t, deviceAddr(t), testOptions)
	ctx, cancel := context.WithCancel(t.Context())
	a, answered := dial(ctx, t, l.Addr(), testOptions)
	r := fabrictest.NextRequest(t, l)
	cancel()
	wantErr(t, result(t, answered), context.Canceled)
	a.Close()

	// The acceptor finds out, at once or later.
	ep, err := r.Open()
	if err != nil {
		r.Reject(nil)
		return
	}
	b := newEnd(t, ep)
	if result(t, b.StartHandshake(t.Context(), "")) == nil {
		t.Log(b.whyDown())
	}
}

// There are more dials than package cm has event channels to lend.
func TestManyDialsAtOnce(t *testing.T) {
	const dials = 300
	opts := fabric.Options{SendDepth: 1, RecvDepth: 1, Backlog: dials}
	l := listen(t, deviceAddr(t), opts)
	var dialers []*fabrictest.End
	for range dials {
		ep, err := Transport.Dial(t.Context(), anyAddr, l.Addr(), opts)
		check(t, err)
		dialers = append(dialers, fabrictest.NewEnd(t, ep))
	}
	var answers []<-chan fabrictest.Answer
	for _, e := range dialers {
		answers = append(answers, e.StartHandshake(t.Context(), ""))
	}
	for range dials {
		ep, err := fabrictest.NextRequest(t, l).Open()
		check(t, err)
		answers = append(answers, fabrictest.NewEnd(t, ep).StartHandshake(t.Context(), ""))
	}
	for _, answered := range answers {
		check(t, result(t, answered))
	}
}

// The disconnect may come while the dialer moves from one event channel to another.
func TestDisconnectRightAfterAccept(t *testing.T) {
	l := listen(t, deviceAddr(t), testOptions)
	for range 100 {
		a, answered := dial(t.Context(), t, l.Addr(), testOptions)
		accept(t, fabrictest.NextRequest(t, l)).Close()
		if err := result(t, answered); err == nil {
			wantErr(t, a.whyDown(), fabric.ErrDisconnected)
		} else if !errors.Is(err, syscall.ECONNREFUSED) && !errors.Is(err, syscall.ECONNRESET) && !errors.Is(err, syscall.ECONNABORTED) {
			t.Fatalf("got %v, want the end of the connection", err)
		}
		a.Close()
	}
}

func TestPortConflict(t *testing.T) {
	device := deviceAddr(t).Addr()
	for _, first := range []netip.Addr{device, netip.IPv6Unspecified()} {
		l := listen(t, netip.AddrPortFrom(first, 0), testOptions)
		for _, second := range []netip.Addr{device, netip.IPv6Unspecified(), netip.IPv6Loopback()} {
			_, err := Transport.Listen(netip.AddrPortFrom(second, l.Addr().Port()), testOptions)
			wantErr(t, err, syscall.EADDRINUSE)
		}
		check(t, l.Close())
		listen(t, l.Addr(), testOptions)
	}
}

func TestListenOnForeignAddress(t *testing.T) {
	deviceAddr(t)
	_, err := Transport.Listen(netip.MustParseAddrPort("203.0.113.77:0"), testOptions)
	wantErr(t, err, fabric.ErrUnavailable)
}

func TestWildcardAndLoopback(t *testing.T) {
	device := deviceAddr(t).Addr().String()
	for _, c := range [][2]string{
		{"::", device}, {"::", "127.0.0.1"}, {"::", "::1"},
		{"127.0.0.1", "127.0.0.1"}, {"::1", "::1"}, {"127.0.0.1", "0.0.0.0"},
	} {
		t.Run(c[0]+" from "+c[1], func(t *testing.T) {
			l := listen(t, netip.AddrPortFrom(netip.MustParseAddr(c[0]), 0), testOptions)
			if l.Addr().Addr().String() != c[0] {
				t.Errorf("listening on %v", l.Addr())
			}
			a, answered := dial(t.Context(), t, netip.AddrPortFrom(netip.MustParseAddr(c[1]), l.Addr().Port()), testOptions)
			r := fabrictest.NextRequest(t, l)
			if !r.SameHost() {
				t.Error("the request seems to come from another host")
			}
			b := accept(t, r)
			check(t, result(t, answered))
			a.tell(b, "through")
			if remote := a.Info().Remote; remote.Addr().IsLoopback() || remote != b.Info().Local {
				t.Errorf("dialled %v and reached %v", remote, b.Info().Local)
			}
		})
	}
}

func TestBesideTCP(t *testing.T) {
	if !onIWARP(t) {
		l := fabrictest.Listen(t, BesideTCP, netip.AddrPortFrom(netip.IPv6Unspecified(), 0), testOptions)
		connectOver(t, BesideTCP, l, netip.AddrPortFrom(deviceAddr(t).Addr(), l.Addr().Port()), testOptions)
		return
	}
	_, err := BesideTCP.Listen(deviceAddr(t), testOptions)
	wantErr(t, err, fabric.ErrUnavailable)
	_, err = BesideTCP.Dial(t.Context(), anyAddr, netip.AddrPortFrom(deviceAddr(t).Addr(), 1), testOptions)
	wantErr(t, err, fabric.ErrUnavailable)
}

func TestDialerPortTakenInTCP(t *testing.T) {
	l := listen(t, deviceAddr(t), testOptions)
	ep, err := Transport.Dial(t.Context(), anyAddr, l.Addr(), testOptions)
	check(t, err)
	a := newEnd(t, ep)
	if squatter, err := net.Listen("tcp", a.Info().Local.String()); err == nil {
		defer squatter.Close()
	} else {
		wantErr(t, err, syscall.EADDRINUSE) // just as good
	}
	answered := a.StartHandshake(t.Context(), "hello")
	b := accept(t, fabrictest.NextRequest(t, l))
	check(t, result(t, answered))
	a.tell(b, "there")
	b.tell(a, "back")
	if a.Info().Local != b.Info().Remote {
		t.Errorf("the dialer says it is %v, but is %v", a.Info().Local, b.Info().Remote)
	}
}

// A TCP server that never answers keeps an iWARP dialer's kernel waiting.
func TestCancelAgainstSilentServer(t *testing.T) {
	if !onIWARP(t) || os.Getenv("MODELNIC_CARD") != "" {
		t.Skip("only iWARP dials TCP ports, and the model NIC sends nothing over TCP")
	}
	server, err := net.Listen("tcp", deviceAddr(t).String())
	check(t, err)
	defer server.Close()
	ctx, cancel := context.WithCancel(t.Context())
	a, answered := dial(ctx, t, server.Addr().(*net.TCPAddr).AddrPort(), testOptions)
	c, err := server.Accept()
	check(t, err)
	defer c.Close()
	_, err = io.ReadFull(c, make([]byte, 16))
	check(t, err)
	cancel()
	wantErr(t, result(t, answered), context.Canceled)
	a.Close()
	time.Sleep(50 * time.Millisecond) // for the clean-up to begin
	wantNoBlockedThread(t)

	// Had either waited for the kernel, the kernel would have hung up by now.
	check(t, c.SetReadDeadline(time.Now().Add(200*time.Millisecond)))
	if _, err := io.ReadAll(c); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("the connection had ended with %v", err)
	}
	pair(t, false)
}

// The smallest queues take a page each, so on siw they try every offset.
func TestManySmallQueues(t *testing.T) {
	addr := netip.AddrPortFrom(deviceAddr(t).Addr(), 9)
	for range 64 {
		ep, err := Transport.Dial(t.Context(), anyAddr, addr, fabric.Options{SendDepth: 1, RecvDepth: 1})
		check(t, err)
		t.Cleanup(func() {
			ep.Stop()
			ep.Close()
		})
	}
}

// Go sends signals to preempt and to profile. One that cuts siw's connect short
// can close the listener at the other end.
func TestDialUnderSignals(t *testing.T) {
	l := listen(t, deviceAddr(t), testOptions)
	var pelting sync.WaitGroup
	t.Cleanup(pelting.Wait)
	pelting.Go(func() {
		for t.Context().Err() == nil {
			threads, _ := os.ReadDir("/proc/self/task")
			for range 20 {
				for _, thread := range threads {
					tid, _ := strconv.Atoi(thread.Name())
					_ = syscall.Tgkill(os.Getpid(), tid, syscall.SIGURG) // the thread may have ended
				}
				time.Sleep(100 * time.Microsecond)
			}
		}
	})
	for range 40 {
		a, b := connect(t, l, l.Addr(), testOptions)
		a.Close()
		b.Close()
	}
}
