package meeting

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"slices"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rdmanet/rdmanet/internal/engine/wire"
	"github.com/rdmanet/rdmanet/internal/transport/fabric"
)

// These tests need no device, since a listener touches none before a request is opened.

const patience = time.Minute

func shorten(t *testing.T, limit *time.Duration) {
	old := *limit
	*limit = 50 * time.Millisecond
	t.Cleanup(func() { *limit = old })
}

func listenWith(t *testing.T, own []ownAddress, err error) fabric.Listener {
	l, listenErr := listen(netip.MustParseAddrPort("127.0.0.1:0"), fabric.Options{Backlog: 100}, func() ([]ownAddress, error) { return own, err })
	must(t, listenErr)
	t.Cleanup(func() { l.Close() })
	return l
}

func connect(t *testing.T, addr netip.AddrPort, says ...message) *net.TCPConn {
	conn, err := net.DialTCP("tcp", nil, net.TCPAddrFromAddrPort(addr))
	must(t, err)
	t.Cleanup(func() { conn.Close() })
	must(t, conn.SetDeadline(time.Now().Add(patience)))
	for _, m := range says {
		send(conn, m)
	}
	return conn
}

var greeting = message{kind: kindGreeting}

// heard returns the kinds of message that come before the listener hangs up.
func heard(t *testing.T, conn *net.TCPConn) (kinds []kind) {
	for {
		m, err := readMessage(conn)
		if isHangUp(err) {
			return kinds
		}
		must(t, err)
		kinds = append(kinds, m.kind)
	}
}

func TestListenerDropsASilentClient(t *testing.T) {
	for limit, says := range map[*time.Duration][]message{&greetingTimeout: nil, &stepTimeout: {greeting}} {
		t.Run(fmt.Sprint(len(says), " messages"), func(t *testing.T) {
			shorten(t, limit)
			conn := connect(t, listenWith(t, asOwn(listenerAddress), nil).Addr(), says...)
			if kinds := heard(t, conn); len(kinds) != len(says) {
				t.Errorf("heard %v", kinds)
			}
		})
	}
}

func TestListenerPassesOnOnlyAValidRequest(t *testing.T) {
	l := listenWith(t, asOwn(listenerAddress), nil)
	otherTarget, otherFabric := someRequest, someRequest
	otherTarget.target.pkey = 0x8001
	otherFabric.side.address = roceAddress("rxe0", "192.0.2.9/24")
	for i, c := range []struct {
		says []message
		want []kind
	}{
		{[]message{someRequest}, nil},
		{[]message{greeting, greeting}, []kind{kindPorts}},
		{[]message{greeting, otherTarget}, []kind{kindPorts, kindFailure}},
		{[]message{greeting, otherFabric}, []kind{kindPorts, kindFailure}},
	} {
		if got := heard(t, connect(t, l.Addr(), c.says...)); !slices.Equal(got, c.want) {
			t.Errorf("case %d: heard %v, want %v", i, got, c.want)
		}
	}
	conn := connect(t, l.Addr(), greeting, someRequest)
	r, err := l.Next()
	must(t, err)
	if _, remote := r.Addrs(); remote.String() != conn.LocalAddr().String() || string(r.Data()) != "hello" {
		t.Errorf("the first request is %q from %v", r.Data(), remote)
	}
	r.Reject([]byte("no"))
	if got := heard(t, conn); !slices.Equal(got, []kind{kindPorts, kindReject}) {
		t.Errorf("heard %v", got)
	}
}

// Behind a port forward on this host, the claim would give a stranger a loopback RemoteAddr.
func TestListenerIgnoresAClaimOfLoopback(t *testing.T) {
	l := listenWith(t, asOwn(listenerAddress), nil)
	want := wire.Hello{Version: wire.Version, Slots: wire.MinSlots, SlotSize: wire.MinSlotSize, Window: wire.MinWindow, Windows: 1}
	claim, request := want, someRequest
	claim.Loopback = netip.IPv6Loopback()
	request.data = claim.Marshal()
	connect(t, l.Addr(), greeting, request)
	r, err := l.Next()
	must(t, err)
	defer r.Reject(nil)
	if got, err := wire.ParseHello(r.Data()); err != nil || got != want {
		t.Errorf("got %+v, %v; want %+v", got, err, want)
	}
}

func TestOneHostGetsFewQueuePairsAtOnce(t *testing.T) {
	shorten(t, &stepTimeout)
	l := listenWith(t, asOwn(listenerAddress), nil)
	ask := func() *net.TCPConn {
		conn := connect(t, l.Addr())
		_, err := conn.Write(append(greeting.marshal(), someRequest.marshal()...)) // at once, for the short timeout
		must(t, err)
		return conn
	}
	for range turnsPerHost {
		ask()
		r, err := l.Next()
		must(t, err)
		defer r.Reject(nil)
	}
	if got := heard(t, ask()); len(got) != 1 {
		t.Errorf("a request beyond the limit heard %v", got)
	}
}

func TestTurns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var h hostTurns
		var ends []func(bool)
		for range turnsPerHost {
			end, _ := h.await(t.Context(), somePeer)
			ends = append(ends, end)
		}
		end, _ := h.await(t.Context(), somePeer.Next()) // another host does not wait
		end(true)

		ctx, cancel := context.WithCancel(t.Context())
		served := make(chan int, 4)
		for i := range cap(served) {
			go func() {
				if end, ok := h.await(ctx, somePeer); ok {
					served <- i
					<-ctx.Done()
					end(true)
				}
			}()
			synctest.Wait()
		}
		ends[0](true)
		ends[0](true)
		synctest.Wait()
		ends[1](false)
		synctest.Wait()
		if len(served) != 2 || <-served != 0 || <-served != 3 {
			t.Error("a used turn should go to the oldest request, and a wasted one to the newest")
		}
		cancel()
		synctest.Wait()
		for _, end := range ends {
			end(true)
		}
		if len(h.byHost) > 0 {
			t.Errorf("left over: %v", h.byHost)
		}
	})
}

func TestDialerExplainsWhyItHasNoPath(t *testing.T) {
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer silent.Close()
	choose := func(ctx context.Context, addr netip.AddrPort, want error, says string) {
		t.Helper()
		_, err := new(Transport).choose(ctx, connect(t, addr), asOwn(listenerAddress), false)
		if !errors.Is(err, want) || !strings.Contains(err.Error(), says) {
			t.Errorf("got %v, want %v with %q", err, want, says)
		}
	}
	roce := listenWith(t, asOwn(roceAddress("rxe0", "192.0.2.1/24")), nil)
	choose(t.Context(), roce.Addr(), fabric.ErrUnavailable, "InfiniBand cannot talk to RoCE")
	broken := listenWith(t, nil, io.ErrNoProgress)
	choose(t.Context(), broken.Addr(), fabric.ErrUnavailable, "the listener, which says: "+io.ErrNoProgress.Error())
	must(t, errors.Join(roce.Close(), broken.Close()))

	addr := silent.Addr().(*net.TCPAddr).AddrPort()
	ctx, cancel := context.WithCancel(t.Context())
	time.AfterFunc(10*time.Millisecond, cancel)
	choose(ctx, addr, context.Canceled, "")
	shorten(t, &greetingTimeout)
	choose(t.Context(), addr, syscall.ETIMEDOUT, "has not answered")
}
