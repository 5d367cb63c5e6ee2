package iwarp

import (
	"io"
	"net"
	"strconv"
	"testing"

	"github.com/rdmanet/rdmanet/internal/transport/fabric"
)

// A player sends and receives messages of one size, and allocates nothing.
type player struct {
	*peer
	recv, send fabric.Batch
	poll       fabric.Poll
	got        int // messages not yet taken
}

func newPlayer(p *peer, size, window int, spin bool) *player {
	pl := &player{
		peer: p,
		recv: fabric.Batch{Recvs: []fabric.Recv{{ID: 1, Buf: make([]byte, size)}}},
		send: fabric.Batch{Sends: []fabric.Send{{Buf: make([]byte, size)}}},
		poll: fabric.Poll{Arm: !spin, Done: make([]fabric.Completion, 16)},
	}
	for range window {
		p.Recv(pl.recv.Recvs...)
	}
	return pl
}

// put sends a message. If that fails, so does the next take.
func (p *player) put() { _ = p.Post(&p.send) }

// take waits for a message and posts its receive again. It reports whether the
// connection lives.
func (p *player) take() bool {
	for p.got == 0 {
		p.Queue().Poll(&p.poll)
		if p.got = len(p.poll.Done); p.got > 0 && p.poll.Done[0].Err != nil {
			return false
		}
		if p.got == 0 && p.poll.Arm {
			<-p.Ready
		}
	}
	p.got--
	return p.Post(&p.recv) == nil
}

// rally returns a function that sends burst messages and awaits one in return.
// With lead, that many bursts are always under way.
func rally(t testing.TB, size, burst, lead int, spin bool) func() {
	a, b := pair(t, Transport)
	near, far := newPlayer(a, size, lead+1, spin), newPlayer(b, size, burst*(lead+1), spin)
	if burst > 1 {
		far.send.Sends[0].Buf = nil
	}
	finished := make(chan struct{})
	go func() {
		defer close(finished)
		for n := 1; far.take(); n++ {
			if n%burst == 0 {
				far.put()
			}
		}
	}()
	t.Cleanup(func() { a.Stop(); <-finished })
	for range lead * burst {
		near.put()
	}
	return func() {
		for range burst {
			near.put()
		}
		if !near.take() {
			t.Fatal("the connection failed")
		}
	}
}

// rallyTCP is rally on a plain TCP connection.
func rallyTCP(t testing.TB, size, burst int) func() {
	l, err := net.Listen("tcp", loopback.String())
	check(t, err)
	defer l.Close()
	near, err := net.Dial("tcp", l.Addr().String())
	check(t, err)
	t.Cleanup(func() { near.Close() })
	far, err := l.Accept()
	check(t, err)
	go func() {
		defer far.Close()
		for buf := make([]byte, size); ; {
			if _, err := io.ReadFull(far, buf); err != nil {
				return
			}
			if burst == 1 {
				_, _ = far.Write(buf) // the next read fails too
			}
		}
	}()
	buf := make([]byte, size)
	return func() {
		for range burst {
			_, err = near.Write(buf)
		}
		if burst == 1 {
			_, err = io.ReadFull(near, buf)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
}

func benchmark(b *testing.B, size, burst, lead int) {
	for _, mode := range []string{"tcp", "park", "spin"} {
		b.Run(strconv.Itoa(size)+"/"+mode, func(b *testing.B) {
			var round func()
			if mode == "tcp" {
				round = rallyTCP(b, size, burst)
			} else {
				round = rally(b, size, burst, lead, mode == "spin")
			}
			b.SetBytes(int64(size * burst))
			b.ReportAllocs()
			for b.Loop() {
				round()
			}
		})
	}
}

func BenchmarkRoundTrip(b *testing.B) { benchmark(b, 64, 1, 0) }
func BenchmarkStream(b *testing.B)    { benchmark(b, 65552, 4, 3) }
