package rdmanet_test

import (
	"errors"
	"math"
	"net"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/rdmanet/rdmanet/internal/transport/sim"
	"github.com/rdmanet/rdmanet/rdmanet"
)

// tunable is what *rdmanet.Conn and *net.TCPConn both have.
type tunable interface {
	SetNoDelay(bool) error
	SetKeepAlive(bool) error
	SetKeepAlivePeriod(time.Duration) error
	SetKeepAliveConfig(net.KeepAliveConfig) error
	SetReadBuffer(int) error
	SetWriteBuffer(int) error
}

func TestSocketOptions(t *testing.T) {
	likeTCP(t, func(t *testing.T, tr transport) {
		client, server := tr.pair(t)
		setAll := func(c tunable) []error {
			return []error{
				c.SetNoDelay(false), c.SetNoDelay(true), c.SetKeepAlive(false), c.SetKeepAlive(true),
				c.SetKeepAlivePeriod(-1), c.SetKeepAlivePeriod(0), c.SetKeepAlivePeriod(30),
				c.SetKeepAliveConfig(net.KeepAliveConfig{}),
				c.SetKeepAliveConfig(net.KeepAliveConfig{Enable: true, Idle: time.Minute, Interval: -1, Count: -1}),
				c.SetReadBuffer(-1), c.SetReadBuffer(0), c.SetReadBuffer(math.MaxInt32), c.SetWriteBuffer(1 << 20),
			}
		}
		must(t, errors.Join(append(setAll(client.(tunable)), setAll(server.(tunable))...)...))
		wait := startWrite(t, client, pattern(1<<20))
		expect(t, server, pattern(1<<20))
		must(t, wait())

		must(t, client.Close())
		expectEOF(t, server)
		must(t, errors.Join(setAll(server.(tunable))...))
		must(t, server.Close())
		wantOpError(t, client.(tunable).SetKeepAlivePeriod(time.Second), "set", net.ErrClosed)
		for _, err := range setAll(client.(tunable)) {
			if err != nil || tr != tcp { // TCP has nothing to do for a negative period
				wantOpError(t, err, "set", net.ErrClosed)
			}
		}
	})
}

// These work even where the number of probes cannot be set.
func TestKeepAliveWithoutACount(t *testing.T) {
	likeTCP(t, func(t *testing.T, tr transport) {
		client, server := tr.pair(t)
		c := client.(tunable)
		must(t, errors.Join(c.SetKeepAlive(false), c.SetKeepAlive(true), c.SetKeepAlivePeriod(time.Minute)))
		exchange(t, client, server)
	})
}

func TestSetReadBufferLetsThePeerWriteAhead(t *testing.T) {
	onOurs(t, func(t *testing.T, tr transport) {
		const size = 6 << 20 // more than even a busy connection holds by itself
		client, server := tr.pair(t)
		must(t, server.(tunable).SetReadBuffer(size))
		write(t, client, pattern(size))
		expect(t, server, pattern(size))
	})
}

func TestListenerDeadline(t *testing.T) {
	likeTCP(t, func(t *testing.T, tr transport) {
		checkListenerDeadline(t, tr.listen(t, rdmanet.ListenConfig{}), tr.network)
	})
	for _, from := range []string{"auto", "tcp"} {
		t.Run("auto from "+from, func(t *testing.T) {
			host, _ := autoFabric(t)
			checkListenerDeadline(t, transport{"auto", host}.listen(t, rdmanet.ListenConfig{}), from)
		})
	}
}

func checkListenerDeadline(t *testing.T, ln net.Listener, dialNetwork string) {
	setDeadline := ln.(interface{ SetDeadline(time.Time) error }).SetDeadline
	startAccept := func() func() error { return start(t, func() error { _, err := ln.Accept(); return err }) }
	wantTimeout := func(err error) {
		t.Helper()
		if wantOpError(t, err, "accept", os.ErrDeadlineExceeded); !os.IsTimeout(err) {
			t.Errorf("%v is no timeout", err)
		}
	}

	// A deadline reaches the calls that are blocked, even if it is moved first.
	first, second := startAccept(), startAccept()
	letBlock()
	must(t, setDeadline(time.Now().Add(time.Hour)))
	must(t, setDeadline(time.Now().Add(10*time.Millisecond)))
	wantTimeout(first())
	wantTimeout(second())

	// Once it has passed, a connection that is ready waits, and is not lost.
	client := dial(t, rdmanet.Dialer{}, dialNetwork, ln.Addr().String())
	letBlock()
	must(t, setDeadline(time.Unix(1, 0)))
	wantTimeout(startAccept()())
	must(t, setDeadline(time.Time{}))
	exchange(t, client, accept(t, ln))

	must(t, setDeadline(time.Now()))
	must(t, ln.Close())
	wantOpError(t, startAccept()(), "accept", net.ErrClosed)
	wantErr(t, setDeadline(time.Time{}), net.ErrClosed)
}

func TestDialerResolver(t *testing.T) {
	t.Cleanup(rdmanet.SetHeadStart(patience))
	autoOver(t, sim.New(sim.Config{}))
	resolveWith(t, &net.Resolver{PreferGo: true, Dial: failToDial})
	d := rdmanet.Dialer{Resolver: loopbackResolver(0)}
	for _, c := range []struct{ listener, dialer, want string }{
		{"tcp", "tcp", "tcp"}, {"soft", "soft", "soft"}, {"auto", "auto", "rdma"}, {"tcp", "auto", "tcp"},
	} {
		ln := listen(t, rdmanet.ListenConfig{}, c.listener, "127.0.0.1:0")
		client := dial(t, d, c.dialer, net.JoinHostPort("own.test.", portOf(ln)))
		if exchange(t, client, accept(t, ln)); rdmanet.InfoOf(client).Network != c.want {
			t.Errorf("%+v gave %+v", c, rdmanet.InfoOf(client))
		}
	}
}

func TestErrUnconfirmed(t *testing.T) {
	network := sim.New(sim.Config{})
	t.Cleanup(rdmanet.SetTransport("sim", network))
	client, _ := simT.pair(t)
	network.Cut()
	write(t, client, []byte("lost"))
	err := client.Close()
	if wantOpError(t, err, "close", rdmanet.ErrUnconfirmed); errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("%v blames the peer", err)
	}
}
