package rdmanet_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/net/nettest"

	"github.com/rdmanet/rdmanet/rdmanet"
)

func TestConnContract(t *testing.T) {
	likeTCP(t, func(t *testing.T, tr transport) {
		nettest.TestConn(t, func() (c1, c2 net.Conn, stop func(), err error) {
			c1, c2 = tr.pair(t)
			err = errors.Join(c1.SetDeadline(time.Time{}), c2.SetDeadline(time.Time{}))
			return c1, c2, func() { _, _ = c1.Close(), c2.Close() }, err
		})
	})
}

func TestAddresses(t *testing.T) {
	likeTCP(t, func(t *testing.T, tr transport) {
		ln := tr.listen(t, rdmanet.ListenConfig{})
		client, server := dial(t, rdmanet.Dialer{}, tr.network, ln.Addr().String()), accept(t, ln)
		must(t, client.Close())
		for _, pair := range [][2]net.Addr{
			{ln.Addr(), client.RemoteAddr()}, {ln.Addr(), server.LocalAddr()}, {client.LocalAddr(), server.RemoteAddr()},
		} {
			a, b := pair[0].(*net.TCPAddr), pair[1].(*net.TCPAddr)
			if a.Port == 0 || a.String() != b.String() {
				t.Errorf("addresses %v and %v should be equal, with a port", a, b)
			}
		}
		if _, ok := client.(syscall.Conn); ok != (tr == tcp) {
			t.Errorf("is a syscall.Conn: %v", ok)
		}
		if info := rdmanet.InfoOf(server); info.Network != tr.network || (info.Device == "") != (tr == tcp || tr == soft) {
			t.Errorf("InfoOf = %+v", info)
		}
	})
}

func TestDeadlineInterruptsAndConnSurvives(t *testing.T) {
	likeTCP(t, func(t *testing.T, tr transport) {
		a, b := tr.pair(t)
		for _, past := range []time.Time{time.Unix(1, 0), time.Time{}.Add(1), time.Now().Add(40 * time.Millisecond)} {
			wait := startRead(t, a)
			letBlock()
			must(t, a.SetReadDeadline(past))
			err := wait()
			wantOpError(t, err, "read", os.ErrDeadlineExceeded)
			if opErr := (*net.OpError)(nil); !errors.As(err, &opErr) || !opErr.Timeout() || !opErr.Temporary() {
				t.Errorf("%v is not a temporary timeout", err)
			}
			must(t, a.SetReadDeadline(time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC)))
			exchange(t, a, b)
		}
	})
}

func TestWriteCountIsExactAfterTimeout(t *testing.T) {
	likeTCP(t, func(t *testing.T, tr transport) {
		a, b := tr.pair(t)
		data := pattern(16 << 20)
		must(t, a.SetWriteDeadline(time.Now().Add(100*time.Millisecond)))
		n, err := a.Write(data)
		wantOpError(t, err, "write", os.ErrDeadlineExceeded)
		must(t, a.SetWriteDeadline(time.Time{}))
		wait := startWrite(t, a, data[n:n+1000])
		expect(t, b, data[:n+1000])
		must(t, wait())
		must(t, a.Close())
		expectEOF(t, b)
	})
}

func TestCloseInterrupts(t *testing.T) {
	likeTCP(t, func(t *testing.T, tr transport) {
		a, _ := tr.pair(t)
		read, written := startRead(t, a), startWrite(t, a, make([]byte, 64<<20))
		letBlock()
		must(t, a.Close())
		wantOpError(t, read(), "read", net.ErrClosed)
		wantOpError(t, written(), "write", net.ErrClosed)
		wantOpError(t, a.Close(), "close", net.ErrClosed)
		wantOpError(t, a.SetDeadline(time.Now()), "set", net.ErrClosed)
		wantOpError(t, a.(halfCloser).CloseWrite(), "close", net.ErrClosed)
	})
}

func TestConcurrentWritesStayWhole(t *testing.T) {
	likeTCP(t, func(t *testing.T, tr transport) {
		a, b := tr.pair(t)
		sizes := []int{1, 100, 3000, 70_000, 300_000}
		const rounds = 8
		var writers sync.WaitGroup
		defer writers.Wait()
		for id, size := range sizes {
			writers.Go(func() {
				for range rounds {
					if _, err := a.Write(bytes.Repeat([]byte{byte(id)}, size)); err != nil {
						t.Error(err)
					}
				}
			})
		}
		for range rounds * len(sizes) {
			id := make([]byte, 1)
			_, err := io.ReadFull(b, id)
			must(t, err)
			expect(t, b, bytes.Repeat(id, sizes[id[0]]-1))
		}
	})
}

func TestConcurrentReadsShareTheStream(t *testing.T) {
	likeTCP(t, func(t *testing.T, tr transport) {
		a, b := tr.pair(t)
		data := pattern(4 << 20)
		var mu sync.Mutex
		var counts [256]int
		var waits []func() error
		for range 4 {
			waits = append(waits, start(t, func() error {
				got, err := io.ReadAll(b)
				mu.Lock()
				defer mu.Unlock()
				for _, v := range got {
					counts[v]++
				}
				return err
			}))
		}
		write(t, a, data)
		must(t, a.Close())
		for _, wait := range waits {
			must(t, wait())
		}
		for _, v := range data {
			counts[v]--
		}
		if counts != [256]int{} {
			t.Error("the bytes read are not those written")
		}
	})
}

func TestBothDirectionsInOddSizes(t *testing.T) {
	likeTCP(t, func(t *testing.T, tr transport) {
		a, b := tr.pair(t)
		data := pattern(8 << 20)
		var waits []func() error
		for seed, c := range []net.Conn{a, b} {
			waits = append(waits, start(t, func() error {
				rng := rand.New(rand.NewPCG(uint64(seed), 0))
				for rest := data; len(rest) > 0; {
					n, err := c.Write(rest[:min(len(rest), rng.IntN(1<<rng.IntN(19)))])
					if rest = rest[n:]; err != nil {
						return err
					}
				}
				return c.(halfCloser).CloseWrite()
			}), start(t, func() error {
				var got bytes.Buffer
				if _, err := io.Copy(&got, c); err != nil || bytes.Equal(got.Bytes(), data) {
					return err
				}
				return fmt.Errorf("read %d bytes that are not those written", got.Len())
			}))
		}
		for _, wait := range waits {
			must(t, wait())
		}
	})
}

func TestEmptyReadAndWrite(t *testing.T) {
	likeUnixTCP(t, func(t *testing.T, tr transport) {
		a, b := tr.pair(t)
		write(t, a, nil)
		if n, err := b.Read(nil); n != 0 || err != nil {
			t.Fatalf("empty Read = %d, %v", n, err)
		}
		exchange(t, a, b)
	})
}

func TestEitherEndSpeaksFirst(t *testing.T) {
	likeTCP(t, func(t *testing.T, tr transport) {
		client, server := tr.pair(t)
		exchange(t, server, client)
		exchange(t, client, server)
	})
}

func TestWritesNeedNoFlush(t *testing.T) {
	likeTCP(t, func(t *testing.T, tr transport) {
		a, b := tr.pair(t)
		for burst := range 40 {
			data := pattern(burst * burst)
			for i := range data {
				write(t, a, data[i:i+1])
			}
			expect(t, b, data)
		}
	})
}

func TestEachDirectionHoldsUnreadBytes(t *testing.T) {
	onOurs(t, func(t *testing.T, tr transport) {
		a, b := tr.pair(t)
		data, small := pattern(256<<10), 7
		if inLab && !soak {
			small = 199 // each write is a message, which takes long in an emulated guest
		}
		for _, size := range []int{len(data), small} {
			// Reading a part each time moves the byte limit through all its phases.
			for _, part := range []int{200 << 10, 60 << 10, 1} {
				for _, c := range []net.Conn{a, b} {
					for rest := data; len(rest) > 0; rest = rest[min(size, len(rest)):] {
						write(t, c, rest[:min(size, len(rest))])
					}
				}
				for _, c := range []net.Conn{a, b} {
					expect(t, c, data)
				}
				write(t, a, data[:part])
				expect(t, b, data[:part])
			}
		}
	})
}

func TestFullDirectionDoesNotStallTheOther(t *testing.T) {
	likeTCP(t, func(t *testing.T, tr transport) {
		a, b := tr.pair(t)
		blocked := startWrite(t, a, make([]byte, 64<<20))
		letBlock()
		data := pattern(4 << 20)
		wait := startWrite(t, b, data)
		expect(t, a, data)
		must(t, wait())
		must(t, a.Close())
		wantErr(t, blocked(), net.ErrClosed)
	})
}

func TestWriteBuffers(t *testing.T) {
	onOurs(t, func(t *testing.T, tr transport) {
		a, b := tr.pair(t)
		data, c := pattern(300_000), a.(*rdmanet.Conn)
		before := c.Stats().FramesSent
		n, err := c.WriteBuffers(net.Buffers{data[:1], nil, data[1:10], data[10:100], nil})
		if frames := c.Stats().FramesSent - before; n != 100 || err != nil || frames != 1 {
			t.Fatalf("WriteBuffers = %d, %v in %d frames", n, err, frames)
		}
		_, err = c.WriteBuffers(net.Buffers{data[100:70_000], data[70_000:]})
		must(t, err)
		expect(t, b, data)
	})
}

func TestRingGrowsAndShrinks(t *testing.T) {
	onOurs(t, func(t *testing.T, tr transport) {
		a, b := tr.pair(t)
		ring := func() int { return b.(*rdmanet.Conn).Stats().RingBytes }
		data := pattern(1 << 20)
		for range 2 {
			eventually(t, func() error {
				wait := startWrite(t, a, data)
				expect(t, b, data)
				must(t, wait())
				if ring() < 256<<10 {
					return fmt.Errorf("a busy ring has %d bytes", ring())
				}
				return nil
			})
			eventually(t, func() error {
				if ring() > 32<<10 {
					return fmt.Errorf("an idle ring has %d bytes", ring())
				}
				return nil
			})
		}
	})
}

func TestIdleConnectionDoesNothing(t *testing.T) {
	onOurs(t, func(t *testing.T, tr transport) {
		a, b := tr.pairWith(t, rdmanet.Config{KeepAlive: -1})
		exchange(t, a, b)
		wait := startRead(t, a)
		eventually(t, func() error {
			c := a.(*rdmanet.Conn)
			before := c.Stats()
			time.Sleep(300 * time.Millisecond)
			if after := c.Stats(); after != before {
				return fmt.Errorf("went from %+v to %+v", before, after)
			}
			return nil
		})
		write(t, b, []byte{1})
		must(t, wait())
	})
}

func TestKeepAliveLeavesAHealthyConnectionAlone(t *testing.T) {
	onOurs(t, func(t *testing.T, tr transport) {
		a, b := tr.pairWith(t, rdmanet.Config{KeepAlive: 10 * time.Millisecond})
		time.Sleep(200 * time.Millisecond)
		exchange(t, a, b)
	})
}
