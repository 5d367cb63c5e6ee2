package policy

import (
	"errors"
	"net"
	"net/netip"
	"os"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/rdmanet/rdmanet/internal/transport/sim"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantErr(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("error is %v, want %v", err, want)
	}
}

var simAddr = netip.AddrPortFrom(sim.Host, 80)

// A fakeTCP is a TCPListener that accepts whatever a test sends it.
type fakeTCP struct {
	conns  chan *fakeSocket
	closed chan struct{}
}

type fakeSocket struct{ lingerZero, closed bool }

func (s *fakeSocket) SetLinger(sec int) error { s.lingerZero = sec == 0; return nil }
func (s *fakeSocket) Close() error            { s.closed = true; return nil }

func (f fakeTCP) Accept() Accepted {
	select {
	case c := <-f.conns:
		return Accepted{Conn: c, Local: simAddr, Remote: simAddr}
	case <-f.closed:
		return Accepted{Err: net.ErrClosed}
	}
}

func (f fakeTCP) AddrPort() netip.AddrPort    { return simAddr }
func (f fakeTCP) SetDeadline(time.Time) error { return nil }
func (f fakeTCP) Close() error                { close(f.closed); return nil }

// listenOnBoth returns a listener on the simulator and a fakeTCP. It wants no proof.
func listenOnBoth(t *testing.T, opts SocketOptions) (*Listener, fakeTCP) {
	return listenBesideFake(t, "rdma", opts)
}

func listenBesideFake(t *testing.T, network string, opts SocketOptions) (*Listener, fakeTCP) {
	tcp := fakeTCP{make(chan *fakeSocket), make(chan struct{})}
	l, _, err := ListenConfig{}.ListenBeside(t.Context(), network, netip.AddrPortFrom(sim.Host, 0), func(beforeBind func(SocketOptions) error) (TCPListener, error) {
		return tcp, beforeBind(opts)
	})
	must(t, err)
	if l != nil {
		t.Cleanup(func() { _ = l.Close() })
	}
	return l, tcp
}

func onSim(t *testing.T) *sim.Network {
	network := sim.New(sim.Config{})
	t.Cleanup(SetTransport("auto", network))
	t.Cleanup(SetTransport("rdma", network))
	return network
}

func dialStream(t *testing.T) error {
	c, err := Dialer{}.Dial(t.Context(), "rdma", simAddr.String())
	if err == nil {
		t.Cleanup(c.Reset)
	}
	return err
}

// arrive returns once l has a TCP connection waiting.
func (f fakeTCP) arrive(l *Listener) *fakeSocket {
	s := new(fakeSocket)
	l.mu.Lock()
	attention := l.attention
	l.mu.Unlock()
	f.conns <- s
	<-attention
	return s
}

func acceptOne(t *testing.T, l *Listener) Conn {
	t.Helper()
	c, err := l.Accept()
	must(t, err)
	t.Cleanup(c.Reset)
	return c
}

func TestNeitherSideStarvesTheOther(t *testing.T) {
	onSim(t)
	l, tcp := listenOnBoth(t, SocketOptions{})
	const streams = 20
	for range streams {
		must(t, dialStream(t))
	}
	// Both sides always have a connection waiting. If one starved, this would never end.
	tcp.arrive(l)
	for left, lastWasStream := streams, false; left > 0; {
		isStream := acceptOne(t, l).IsStream()
		switch {
		case isStream && lastWasStream:
			t.Fatal("two streams in a row went ahead of a TCP connection")
		case isStream:
			left--
		default:
			tcp.arrive(l)
		}
		lastWasStream = isStream
	}
}

func TestADeadlineHoldsBackWhatIsWaiting(t *testing.T) {
	onSim(t)
	l, tcp := listenOnBoth(t, SocketOptions{})
	s := tcp.arrive(l)
	must(t, l.SetDeadline(time.Unix(1, 0)))
	_, err := l.Accept()
	wantErr(t, err, os.ErrDeadlineExceeded)
	must(t, l.SetDeadline(time.Time{}))
	if got := acceptOne(t, l); got.Socket != s {
		t.Errorf("accepted %+v", got)
	}
	must(t, l.SetDeadline(time.Now().Add(time.Millisecond)))
	_, err = l.Accept()
	wantErr(t, err, os.ErrDeadlineExceeded)
}

func TestCloseResetsTheSocketThatWasNeverAccepted(t *testing.T) {
	onSim(t)
	l, tcp := listenOnBoth(t, SocketOptions{})
	s := tcp.arrive(l)
	must(t, l.Close())
	if !s.lingerZero || !s.closed {
		t.Errorf("the socket is %+v", s)
	}
	wantErr(t, l.Close(), net.ErrClosed)
}

func TestTCPCarriesOnWhenRDMAFailsAndRDMAComesBack(t *testing.T) {
	network := onSim(t)
	l, tcp := listenOnBoth(t, SocketOptions{})
	network.FailListener(uint16(l.Port()), syscall.ENODEV)
	go func() { tcp.conns <- new(fakeSocket) }()
	if acceptOne(t, l).IsStream() {
		t.Error("accepted a stream")
	}
	var dialer sync.WaitGroup
	defer dialer.Wait()
	dialer.Go(func() {
		for end := time.Now().Add(time.Minute); time.Now().Before(end) && dialStream(t) != nil; {
			time.Sleep(10 * time.Millisecond)
		}
	})
	must(t, l.SetDeadline(time.Now().Add(time.Minute)))
	if !acceptOne(t, l).IsStream() {
		t.Error("accepted a socket")
	}
}

func TestListenersWithReusePortShareTheEnginesPort(t *testing.T) {
	onSim(t)
	first, _ := listenOnBoth(t, SocketOptions{ReusePort: true})
	second, _ := listenOnBoth(t, SocketOptions{ReusePort: true})
	interrupted := make(chan error)
	go func() {
		_, err := first.Accept()
		interrupted <- err
	}()
	must(t, first.Close())
	wantErr(t, <-interrupted, net.ErrClosed)
	must(t, dialStream(t))
	if !acceptOne(t, second).IsStream() {
		t.Error("accepted a socket")
	}
	must(t, second.Close())
	wantErr(t, dialStream(t), syscall.ECONNREFUSED)
}

func TestASocketThatNeedsTCPGetsNoRDMA(t *testing.T) {
	onSim(t)
	if l, _ := listenBesideFake(t, "auto", SocketOptions{NeedsTCP: errors.ErrUnsupported}); l != nil {
		t.Error("there is a listener on RDMA")
	}
	wantErr(t, dialStream(t), syscall.ECONNREFUSED)
}
