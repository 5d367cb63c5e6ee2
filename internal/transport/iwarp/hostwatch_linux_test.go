package iwarp

import (
	"errors"
	"net/netip"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rdmanet/rdmanet/internal/transport/fabric"
	"github.com/rdmanet/rdmanet/internal/transport/fabrictest"
)

// watched returns a dialer that gives up on a host soon, and its acceptor, which reads nothing.
func watched(t *testing.T) (*peer, wire) {
	t.Parallel()
	opts := options
	opts.KeepAlive = time.Hour
	l := fabrictest.Listen(t, Transport, loopback, options)
	e, err := Provider{silence: 100 * time.Millisecond}.Dial(t.Context(), netip.AddrPort{}, l.Addr(), opts)
	check(t, err)
	p := fabrictest.NewEnd(t, e)
	done := p.StartHandshake(t.Context(), "")
	r := fabrictest.NextRequest(t, l).(*request)
	w := newWire(t, r.conn, nil)
	w.put(Provider{}.reply(r.greeting, nil).encode(replyKey))
	check(t, await(t, done).Err)
	return p, w
}

// die makes w's kernel drop every segment, as if its host had lost power.
func (w wire) die() {
	raw, err := w.SyscallConn()
	check(w.t, err)
	dropAll := unix.SockFprog{Len: 1, Filter: &unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K}}
	check(w.t, raw.Control(func(fd uintptr) {
		err = unix.SetsockoptSockFprog(int(fd), unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &dropAll)
	}))
	check(w.t, err)
}

func wantDeadHost(t *testing.T, p *peer) {
	if err := await(t, p.Down); !errors.Is(err, syscall.ETIMEDOUT) || !strings.Contains(err.Error(), "peer's host") {
		t.Errorf("down(%v)", err)
	}
}

func TestDeadHostWithDataInFlight(t *testing.T) {
	p, w := watched(t)
	p.Do(fabric.Send{Buf: []byte("heard")})
	time.Sleep(100 * time.Millisecond) // the watch ends, and the next write must start it again
	w.die()
	p.Send(fabric.Send{Buf: []byte("lost")})
	wantDeadHost(t, p)
}

func TestDeadHostBehindAShutWindow(t *testing.T) {
	p, w := watched(t)
	p.Send(fabric.Send{Buf: make([]byte, flood)})
	time.Sleep(100 * time.Millisecond)
	w.die()
	wantDeadHost(t, p)
}

func TestShutWindowIsNotADeadHost(t *testing.T) {
	p, _ := watched(t)
	p.Send(fabric.Send{Buf: make([]byte, flood)})
	select {
	case err := <-p.Down:
		t.Errorf("down(%v)", err)
	case <-time.After(2 * time.Second): // three window probes
	}
}
