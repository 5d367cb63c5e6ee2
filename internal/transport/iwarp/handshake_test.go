package iwarp

import (
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rdmanet/rdmanet/internal/transport/fabric"
	"github.com/rdmanet/rdmanet/internal/transport/fabrictest"
	"github.com/rdmanet/rdmanet/internal/transport/tcplink"
)

func request16(s string) []byte { return append([]byte(requestKey), unhex(s)...) }
func reply16(s string) []byte   { return append([]byte(replyKey), unhex(s)...) }

// dialed returns a dialer whose handshake is yet to start, and its acceptor.
func dialed(t *testing.T, tr fabric.Transport) (*peer, wire) {
	t.Helper()
	l, err := net.Listen("tcp", loopback.String())
	check(t, err)
	defer l.Close()
	p := dial(t, tr, tcplink.Unmapped(l.Addr()))
	conn, err := l.Accept()
	return p, newWire(t, conn, err)
}

// wantClosed checks that the other end has hung up without another byte.
func (w wire) wantClosed() {
	w.t.Helper()
	if rest, err := io.ReadAll(w); len(rest) > 0 || errors.Is(err, os.ErrDeadlineExceeded) {
		w.t.Fatalf("read %x, %v", rest, err)
	}
}

const (
	goldenWriteRTR = "000e c140 00000001 0000000000000000 00000000"
	goldenReadRTR  = "002e 4141 00000000 00000001 00000001 00000000 00000001 0000000000000000 00000000 00000001 0000000000000000 00000000"
	goldenSend     = "0012 4143 00000000 00000000 00000001 00000000 00000000"
)

func TestDialerNegotiation(t *testing.T) {
	for name, c := range map[string]struct {
		offer                 RTR
		request, reply, first string
		depth                 int
	}{
		"write":      {RTRWrite | RTRRead, "10 02 0005 8010 c010 78", "10 02 0004 8010 8010", goldenWriteRTR, 16},
		"read":       {RTRRead, "10 02 0005 8010 4010 78", "10 02 0004 8002 4010", goldenReadRTR, 2},
		"none":       {0, "10 02 0005 0010 0010 78", "10 02 0004 0080 c010", "", 16},
		"revision 1": {RTRWrite, "10 02 0005 8010 8010 78", "00 01 0000", "", 1},
	} {
		t.Run(name, func(t *testing.T) {
			p, w := dialed(t, Provider{RTR: c.offer})
			p.Send(fabric.Send{}) // must follow the RTR
			done := p.StartHandshake(t.Context(), "x")
			w.want("request", request16(c.request))
			w.put(reply16(c.reply))
			check(t, await(t, done).Err)
			w.want("first frames", unhex(c.first+goldenSend))
			if got := p.Info().ReadDepth; got != c.depth {
				t.Errorf("read depth %d, want %d", got, c.depth)
			}
			w.want("nudge", unhex(goldenWriteRTR))
		})
	}
}

func TestAcceptorNegotiation(t *testing.T) {
	for name, c := range map[string]struct{ request, reply string }{
		"siw":        {"10 02 0004 0010 0010", "10 02 000b 0010 0010"},
		"crc, read":  {"50 02 0004 8004 4000", "50 02 000b 8001 4004"},
		"write":      {"10 02 0004 8100 8100", "10 02 000b 8080 8010"},
		"send only":  {"10 02 0004 c001 0001", "10 02 000b 8001 8001"},
		"unstated":   {"10 02 0004 3fff 3fff", "10 02 000b 3fff 3fff"},
		"revision 1": {"10 01 0000", "00 01 0007"},
	} {
		t.Run(name, func(t *testing.T) {
			l := fabrictest.Listen(t, Transport, loopback, options)
			w := dialWire(t, l)
			w.put(request16(c.request))
			p := accept(t, l)
			p.Send(fabric.Send{}) // must await the dialer's first frame
			p.Stop()
			w.want("reply", append(reply16(c.reply), "welcome"...))
			w.wantClosed()
		})
	}
}

func TestBadAcceptors(t *testing.T) {
	for name, c := range map[string]struct {
		reply []byte
		want  error
		text  string
	}{
		"other protocol": {[]byte("+\x1b\n"), syscall.EPROTO, `does not speak iWARP: it sent "+\x1b\n"`},
		"echo":           {request16("10 02 0000"), syscall.EPROTO, "does not speak iWARP"},
		"hangs up":       {nil, syscall.ECONNRESET, "does not speak iWARP"},
		"revision":       {reply16("10 03 0000"), syscall.EPROTO, "revision 3"},
		"long data":      {reply16("10 02 0201"), syscall.EPROTO, "limit of 512"},
		"no depths":      {reply16("10 02 0002 0000"), syscall.EPROTO, "without read depths"},
		"markers":        {reply16("90 02 0004 0001 0001"), syscall.EPROTO, "markers"},
		"no reads":       {reply16("10 02 0004 0000 0001"), syscall.EPROTO, "serves no RDMA reads"},
		"deep reads":     {reply16("10 02 0004 0001 0081"), syscall.EPROTO, "limit of 128"},
		"send as RTR":    {reply16("10 02 0004 c001 0001"), syscall.EPROTO, "ready-to-receive"},
		"bare refusal":   {reply16("30 02 0000"), syscall.ECONNREFUSED, ""},
	} {
		t.Run(name, func(t *testing.T) {
			p, w := dialed(t, Transport)
			done := p.StartHandshake(t.Context(), "")
			if w.put(c.reply); c.reply == nil {
				w.Close()
			}
			if err := await(t, done).Err; !errors.Is(err, c.want) || !strings.Contains(err.Error(), c.text) {
				t.Errorf("got %v, want %v with %q", err, c.want, c.text)
			}
		})
	}
}

func TestSilentAcceptor(t *testing.T) {
	p, _ := dialed(t, Provider{timeout: time.Millisecond})
	if err := await(t, p.StartHandshake(t.Context(), "")).Err; !errors.Is(err, syscall.ETIMEDOUT) || !strings.Contains(err.Error(), "iWARP") {
		t.Errorf("after the timeout: %v", err)
	}

	p, w := dialed(t, Provider{timeout: time.Hour})
	ctx, cancel := context.WithCancel(t.Context())
	done := p.StartHandshake(ctx, "")
	w.take(greetingSize)
	cancel()
	if err := await(t, done).Err; !errors.Is(err, context.Canceled) {
		t.Errorf("after cancel: %v", err)
	}
}

func TestErrorsAreBare(t *testing.T) {
	l := fabrictest.Listen(t, Transport, loopback, options)
	_, inUse := Transport.Listen(l.Addr(), options)
	check(t, l.Close())
	_, refused := Transport.Dial(t.Context(), netip.AddrPort{}, l.Addr(), options)
	for _, err := range []error{inUse, refused} {
		if !errors.As(err, new(syscall.Errno)) || errors.As(err, new(*net.OpError)) {
			t.Errorf("got %#v", err)
		}
	}
}

func TestBadDialersHarmNoOther(t *testing.T) {
	l := fabrictest.Listen(t, Provider{timeout: time.Hour}, loopback, fabric.Options{SendDepth: 1, RecvDepth: 1, Backlog: 1})
	for _, bad := range [][]byte{[]byte("GET"), reply16("10 02 0000"), request16("10 02 ffff"), request16("10 00 0000")} {
		w := dialWire(t, l)
		w.put(bad)
		w.wantClosed()
	}
	markers := dialWire(t, l)
	markers.put(request16("80 01 0000"))
	markers.want("refusal", reply16("20 01 0000"))

	var silent []wire
	for range tcplink.MinLobby {
		silent = append(silent, dialWire(t, l))
	}
	join(t, Provider{timeout: fabrictest.Patience}, l.Addr(), l)
	silent[0].wantClosed() // it made room
	silent[1].put(request16("00 01 0000"))
	accept(t, l)
}

func TestSilentDialerIsDropped(t *testing.T) {
	dialWire(t, fabrictest.Listen(t, Provider{timeout: time.Millisecond}, loopback, options)).wantClosed()
}

func TestRequest(t *testing.T) {
	l := fabrictest.Listen(t, Transport, loopback, options)
	p := dial(t, Transport, l.Addr())
	done := p.StartHandshake(t.Context(), "hello")
	r, err := l.Next()
	check(t, err)
	check(t, l.Close())
	if _, err := l.Next(); !errors.Is(err, net.ErrClosed) {
		t.Errorf("Next after Close: %v", err)
	}
	local, remote := r.Addrs()
	if string(r.Data()) != "hello" || local != l.Addr() || remote != p.Info().Local || !r.SameHost() {
		t.Errorf("request %q from %v to %v", r.Data(), remote, local)
	}
	e, err := r.Open()
	check(t, err)
	fabrictest.NewEnd(t, e)
	r.Reject([]byte("busy"))
	var rejected *fabric.RejectedError
	if err := await(t, done).Err; !errors.As(err, &rejected) || string(rejected.Data) != "busy" {
		t.Errorf("the dialer got %#v", err)
	}
}

func TestWildcardReportsPlainIPv4(t *testing.T) {
	l := fabrictest.Listen(t, Transport, netip.MustParseAddrPort("[::]:0"), options)
	addr := netip.AddrPortFrom(loopback.Addr(), l.Addr().Port())
	a, b := join(t, Transport, addr, l)
	if b.Info().Local != addr || b.Info().Remote != a.Info().Local {
		t.Errorf("the ends are %+v and %+v", a.Info(), b.Info())
	}
}
