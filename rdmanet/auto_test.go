package rdmanet_test

import (
	"context"
	"encoding/binary"
	"errors"
	"net"
	"net/netip"
	"os"
	"runtime"
	"syscall"
	"testing"
	"time"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/rdmanet/rdmanet/internal/transport/fabric"
	"github.com/rdmanet/rdmanet/internal/transport/sim"
	"github.com/rdmanet/rdmanet/rdmanet"
)

// autoFabric gives "auto" the real device if there is one, and else a simulated
// one. It returns the host to use, and whether RDMA can be had.
func autoFabric(t *testing.T) (host string, usable bool) {
	t.Cleanup(rdmanet.SetHeadStart(patience)) // a slow machine is no reason to fail
	if onRDMACM {
		return rdmaAddr, !rdma.isIWARP(t)
	}
	if runtime.GOOS != "linux" {
		return "127.0.0.1", false
	}
	autoOver(t, sim.New(sim.Config{}))
	return "127.0.0.1", true
}

// autoOver gives "auto" a transport of the test's.
func autoOver(t *testing.T, transport fabric.Transport) {
	if runtime.GOOS != "linux" {
		t.Skip("auto uses RDMA only on Linux")
	}
	t.Cleanup(rdmanet.SetTransport("auto", transport))
}

// dialAuto returns a connection, and the reason if it fell back.
func dialAuto(t *testing.T, d rdmanet.Dialer, address string) (c net.Conn, reason error) {
	t.Helper()
	d.OnFallback = func(dialled string, err error) {
		if reason = err; dialled != address {
			t.Errorf("OnFallback was given %q", dialled)
		}
	}
	c = dial(t, d, "auto", address)
	if _, isTCP := c.(*net.TCPConn); isTCP != (reason != nil) {
		t.Fatalf("got a %T, and the reason %v", c, reason)
	}
	return c, reason
}

// expectNoMore checks that ln has no connection waiting before a new TCP one.
func expectNoMore(t *testing.T, ln net.Listener) {
	t.Helper()
	letBlock()
	last := dial(t, rdmanet.Dialer{}, "tcp", ln.Addr().String())
	if next := accept(t, ln); next.RemoteAddr().String() != last.LocalAddr().String() {
		t.Errorf("an extra connection came from %v", next.RemoteAddr())
	}
}

func TestAutoWithAuto(t *testing.T) {
	host, usable := autoFabric(t)
	for _, bind := range []string{host, ""} {
		ln := listen(t, rdmanet.ListenConfig{}, "auto", net.JoinHostPort(bind, "0"))
		address := net.JoinHostPort(host, portOf(ln))
		client, reason := dialAuto(t, rdmanet.Dialer{}, address)
		server := accept(t, ln)
		exchange(t, server, client)
		switch {
		case !usable:
			wantErr(t, reason, rdmanet.ErrUnavailable) // and so not after a wait
		case reason == nil:
			if got := rdmanet.InfoOf(server).Network; got != "rdma" {
				t.Errorf("accepted on %s", got)
			}
		default:
			t.Errorf("fell back: %v", reason)
		}

		// A program that knows only TCP reaches the same listener.
		exchange(t, dial(t, rdmanet.Dialer{}, "tcp", address), accept(t, ln))
		if bind != "" {
			expectNoMore(t, ln)
		}
		must(t, ln.Close())
		_, err := ln.Accept()
		wantOpError(t, err, "accept", net.ErrClosed)
		_, err = rdmanet.Dial("auto", address)
		wantOpError(t, err, "dial", syscall.ECONNREFUSED)
	}
}

func TestAutoWithPlainTCP(t *testing.T) {
	host, usable := autoFabric(t)
	ln := listen(t, rdmanet.ListenConfig{}, "tcp", net.JoinHostPort(host, "0"))
	want := rdmanet.ReadMetrics().Fallbacks
	for range 3 {
		client, reason := dialAuto(t, rdmanet.Dialer{}, ln.Addr().String())
		if usable {
			wantErr(t, reason, syscall.ECONNREFUSED)
			want.Refused++
		} else {
			want.Unavailable++
		}
		server := accept(t, ln)
		exchange(t, client, server)
		must(t, client.Close())
		expectEOF(t, server)
	}
	expectNoMore(t, ln)
	if got := rdmanet.ReadMetrics().Fallbacks; got != want {
		t.Errorf("fallbacks are %+v, want %+v", got, want)
	}
}

func TestAutoWithoutADevice(t *testing.T) {
	if rdmanet.Available() == nil {
		t.Skip("this host has a device")
	}
	ln := listen(t, rdmanet.ListenConfig{}, "auto", "127.0.0.1:0")
	client, reason := dialAuto(t, rdmanet.Dialer{}, ln.Addr().String())
	wantErr(t, reason, rdmanet.ErrUnavailable)
	exchange(t, client, accept(t, ln))
}

func TestAutoWhenRDMAIsSilent(t *testing.T) {
	t.Cleanup(rdmanet.SetRetryAfter(time.Hour))
	calls := 0
	network := sim.New(sim.Config{Fault: func(call sim.Call) error {
		if call == sim.CallHandshake {
			calls++
		}
		return nil
	}})
	autoOver(t, network)
	ln := listen(t, rdmanet.ListenConfig{}, "auto", "127.0.0.1:0")
	network.Cut()
	for range 2 {
		client, reason := dialAuto(t, rdmanet.Dialer{}, ln.Addr().String())
		wantErr(t, reason, os.ErrDeadlineExceeded)
		exchange(t, client, accept(t, ln))
	}
	expectNoMore(t, ln)
	eventually(t, func() error {
		if network.Usage() != (sim.Usage{}) {
			return errors.New("the abandoned dial leaks")
		}
		return nil
	})
	if calls != 1 {
		t.Errorf("RDMA was tried %d times", calls)
	}

	// With no deadline and no service, TCP's refusal still gets through.
	must(t, ln.Close())
	var lc rdmanet.ListenConfig
	lc.RemoteMemory = true // and so no TCP
	silent := listen(t, lc, "auto", ln.Addr().String())
	autoOver(t, network) // which forgets the silent host
	_, err := rdmanet.Dial("auto", silent.Addr().String())
	wantErr(t, err, syscall.ECONNREFUSED)
}

func TestAutoDropsALateRDMAConnectionUnseen(t *testing.T) {
	late := make(chan struct{})
	autoOver(t, lateTransport{sim.New(sim.Config{}), late})
	ln := listen(t, rdmanet.ListenConfig{}, "auto", "127.0.0.1:0")
	refused := rdmanet.ReadMetrics().Refused
	client, reason := dialAuto(t, rdmanet.Dialer{}, ln.Addr().String())
	wantErr(t, reason, os.ErrDeadlineExceeded)
	close(late)
	exchange(t, client, accept(t, ln))
	eventually(t, func() error {
		if rdmanet.ReadMetrics().Refused == refused {
			return errors.New("the listener has not seen the RDMA dial come and go")
		}
		return nil
	})
	expectNoMore(t, ln)
}

func TestAutoHeadStartBeginsAfterTheLookUp(t *testing.T) {
	const headStart = time.Second
	t.Cleanup(rdmanet.SetHeadStart(headStart))
	autoOver(t, sim.New(sim.Config{}))
	ln := listen(t, rdmanet.ListenConfig{}, "auto", "127.0.0.1:0")
	resolveWith(t, loopbackResolver(headStart+100*time.Millisecond))
	_, reason := dialAuto(t, rdmanet.Dialer{}, net.JoinHostPort("slow.test.", portOf(ln)))
	must(t, reason)
}

// resolveWith replaces the default resolver until the test ends.
func resolveWith(t *testing.T, r *net.Resolver) {
	old := net.DefaultResolver
	t.Cleanup(func() { net.DefaultResolver = old })
	net.DefaultResolver = r
}

func failToDial(context.Context, string, string) (net.Conn, error) {
	return nil, errors.New("no name server")
}

// loopbackResolver makes every name 127.0.0.1, after a delay and without a socket.
func loopbackResolver(delay time.Duration) *net.Resolver {
	answer := func(c net.Conn) {
		defer c.Close()
		buf := make([]byte, 1024) // a pipe counts as TCP, so two bytes of length come first
		n, _ := c.Read(buf)
		var m dnsmessage.Message
		if n < 2 || m.Unpack(buf[2:n]) != nil {
			return
		}
		m.Response, m.Authoritative = true, true
		if q := m.Questions[0]; q.Type == dnsmessage.TypeA {
			time.Sleep(delay)
			m.Answers = []dnsmessage.Resource{{
				Header: dnsmessage.ResourceHeader{Name: q.Name, Class: q.Class},
				Body:   &dnsmessage.AResource{A: [4]byte{127, 0, 0, 1}},
			}}
		}
		reply, _ := m.Pack() // the look-up reports a bad one
		_, _ = c.Write(append(binary.BigEndian.AppendUint16(nil, uint16(len(reply))), reply...))
	}
	return &net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) {
		client, server := net.Pipe()
		go answer(server)
		return client, nil
	}}
}

func TestAutoRDMAAddress(t *testing.T) {
	t.Cleanup(rdmanet.SetHeadStart(patience))
	autoOver(t, sim.New(sim.Config{}))
	ln := listen(t, rdmanet.ListenConfig{}, "auto", "127.0.0.1:0")
	plain := tcp.listen(t, rdmanet.ListenConfig{})
	c, reason := dialAuto(t, rdmanet.Dialer{RDMAAddress: func(string) string { return ln.Addr().String() }}, plain.Addr().String())
	must(t, reason)
	exchange(t, c, accept(t, ln))

	c, reason = dialAuto(t, rdmanet.Dialer{RDMAAddress: func(string) string { return "" }}, ln.Addr().String())
	wantErr(t, reason, rdmanet.ErrUnavailable)
	exchange(t, c, accept(t, ln))
}

func TestAutoWithRemoteMemoryNeverFallsBack(t *testing.T) {
	host, _ := autoFabric(t)
	ln := listen(t, rdmanet.ListenConfig{}, "tcp", net.JoinHostPort(host, "0"))
	d := rdmanet.Dialer{Timeout: time.Minute, Config: rdmanet.Config{RemoteMemory: true}}
	_, err := d.Dial("auto", ln.Addr().String())
	wantOpError(t, err, "dial", syscall.ECONNREFUSED, rdmanet.ErrUnavailable)
	expectNoMore(t, ln)
}

// A lateTransport connects only once it is too late, whatever the context says.
type lateTransport struct {
	*sim.Network
	late <-chan struct{}
}

func (t lateTransport) Dial(ctx context.Context, local, remote netip.AddrPort, opts fabric.Options) (fabric.Endpoint, error) {
	<-t.late
	ep, err := t.Network.Dial(ctx, local, remote, opts)
	return lateEndpoint{ep}, err
}

type lateEndpoint struct{ fabric.Endpoint }

func (e lateEndpoint) Handshake(ctx context.Context, data []byte, down func(error)) ([]byte, error) {
	return e.Endpoint.Handshake(context.WithoutCancel(ctx), data, down)
}
