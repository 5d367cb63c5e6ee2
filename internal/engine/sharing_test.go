package engine

import (
	"context"
	"io"
	"net/netip"
	"os"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rdmanet/rdmanet/internal/engine/link"
	"github.com/rdmanet/rdmanet/internal/transport/fabric"
	"github.com/rdmanet/rdmanet/internal/transport/sim"
)

// This file tests which dials share a trunk, and that its streams leave each other alone.

var fastLink = sim.Config{Rate: 100e9, Delay: 5 * time.Microsecond}

func (r *rig) wantTrunks(want int) {
	r.t.Helper()
	if got := r.net.Usage().Endpoints; got != 2*want {
		r.t.Fatalf("%d endpoints, want two for each of %d trunks", got, want)
	}
}

func TestAThousandFirstDialsMakeOneTrunk(t *testing.T) {
	inRig(t, fastLink, Config{}, func(r *rig) {
		var dials sync.WaitGroup
		for range 1000 {
			dials.Go(func() { r.t.Cleanup(r.dial().Open().Abandon) })
		}
		dials.Wait()
		r.wantTrunks(1)
		from := map[netip.AddrPort]bool{}
		for range 1000 {
			from[r.accept().Info().Remote] = true
		}
		if len(from) != 1000 {
			t.Errorf("the connections come from %d addresses", len(from))
		}
	})
}

func TestWhichDialsShare(t *testing.T) {
	otherHost, port := netip.MustParseAddrPort("192.0.2.2:0"), netip.AddrPortFrom(netip.Addr{}, 7)
	for name, c := range map[string]struct {
		second Config
		local  netip.AddrPort
		trunks int
	}{
		"the same":                {trunks: 1},
		"the default spelled out": {second: Config{KeepAlive: defaultKeepAlive, Logger: silentLogger.Named("other")}, trunks: 1},
		"KeepAlive":               {second: Config{KeepAlive: time.Minute}, trunks: 2},
		"Spin":                    {second: Config{Spin: time.Nanosecond}, trunks: 2},
		"TOS":                     {second: Config{TOS: 104}, trunks: 2},
		"AckTimeout":              {second: Config{AckTimeout: time.Second}, trunks: 2},
		"OutageTimeout":           {second: Config{OutageTimeout: time.Hour}, trunks: 2},
		"DisableSharing":          {second: Config{DisableSharing: true}, trunks: 2},
		"RemoteMemory":            {second: Config{RemoteMemory: true}, trunks: 2},
		"another source address":  {local: otherHost, trunks: 2},
		"a source port":           {local: port, trunks: 2},
	} {
		t.Run(name, func(t *testing.T) {
			inRig(t, sim.Config{}, Config{}, func(r *rig) {
				r.engine.yield = func() { time.Sleep(spinStep) } // so that a spin ends in virtual time
				r.pair()
				if c.second.Spin == 0 {
					c.second.Spin = r.cfg.Spin
				}
				p, err := r.engine.Dial(r.t.Context(), c.local, r.ln.Addr(), c.second)
				r.must(err)
				defer p.Drop()
				r.wantTrunks(c.trunks)
			})
		})
	}
}

func TestListenerThatDoesNotShareTakesDialsSideBySide(t *testing.T) {
	inRig(t, sim.Config{}, Config{}, func(r *rig) {
		r.listen(Config{Spin: -1, DisableSharing: true})
		r.engine = newBubbleEngine(slowDial{r.net})
		r.takes(0, 2*time.Second, func() {
			var dials sync.WaitGroup
			for range 10 {
				dials.Go(func() { r.t.Cleanup(r.dial().Drop) })
			}
			dials.Wait()
		})
		r.wantTrunks(10)
	})
}

// A slowDial takes a second to find its peer.
type slowDial struct{ *sim.Network }

func (s slowDial) Dial(ctx context.Context, local, remote netip.AddrPort, opts fabric.Options) (fabric.Endpoint, error) {
	select {
	case <-time.After(time.Second):
		return s.Network.Dial(ctx, local, remote, opts)
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func TestCancelledFirstDialDoesNotFailThoseThatWaitForIt(t *testing.T) {
	inRig(t, sim.Config{}, Config{}, func(r *rig) {
		r.engine = newBubbleEngine(slowDial{r.net})
		ctx, cancel := context.WithTimeout(r.t.Context(), time.Millisecond)
		defer cancel()
		first := make(chan error, 1)
		go func() {
			_, err := r.engine.Dial(ctx, netip.AddrPort{}, r.ln.Addr(), r.cfg)
			first <- err
		}()
		synctest.Wait()
		r.pair()
		r.want(<-first, context.DeadlineExceeded)
	})
}

func TestSourcePortOfAnotherStreamIsRefused(t *testing.T) {
	inRig(t, sim.Config{}, Config{}, func(r *rig) {
		r.pair()
		second, _ := r.pair()
		_, err := r.engine.Dial(r.t.Context(), second.Info().Local, r.ln.Addr(), r.cfg)
		r.want(err, syscall.EADDRNOTAVAIL)
	})
}

func TestDialFailsWhenTheSourcePortsAreUsedUp(t *testing.T) {
	inRig(t, sim.Config{}, Config{}, func(r *rig) {
		_, server := r.pair()
		ports, set := &r.engine.ports, server.runner.ports
		var last uint16
		for port := ports.take(set, 0); port != 0; port = ports.take(set, 0) {
			last = port
		}
		_, err := r.engine.Dial(r.t.Context(), netip.AddrPort{}, r.ln.Addr(), r.cfg)
		r.want(err, syscall.EADDRNOTAVAIL)
		ports.put(set, last)
		r.pair()
	})
}

func TestUnusedTrunkLingers(t *testing.T) {
	inRig(t, sim.Config{}, Config{}, func(r *rig) {
		a, b := r.pair()
		r.must(a.Close())
		r.must(b.Close())
		time.Sleep(idleLinger - time.Millisecond)
		again, b := r.pair()
		if again.TrunkID() != a.TrunkID() {
			t.Error("the trunk has not lingered")
		}
		r.must(again.Close())
		r.must(b.Close())
		time.Sleep(idleLinger + time.Millisecond)
		r.wantTrunks(0)
	})
}

func TestListenerKeepsOnlySoManyUnusedTrunks(t *testing.T) {
	inRig(t, sim.Config{}, Config{}, func(r *rig) {
		for range maxIdleTrunks + 10 {
			r.engine = newBubbleEngine(r.net) // which stands for another process
			r.dial().Drop()
		}
		time.Sleep(time.Millisecond)
		r.wantTrunks(maxIdleTrunks)
	})
}

func TestNewListenerGetsTheDialsWhileOldStreamsGoOn(t *testing.T) {
	inRig(t, sim.Config{SeparateQueues: true}, Config{}, func(r *rig) {
		stop := r.stoppable()
		a, b := r.pair()
		r.must(r.ln.Close())
		resume := stop() // so the dialer must have been told already
		time.Sleep(time.Millisecond)
		r.takes(0, time.Millisecond, func() {
			_, err := r.engine.Dial(r.t.Context(), netip.AddrPort{}, r.ln.Addr(), r.cfg)
			r.want(err, syscall.ECONNREFUSED)
		})
		resume()

		var err error
		r.ln, err = newBubbleEngine(r.net).Listen(r.ln.Addr(), ListenConfig{Config: r.cfg})
		r.must(err)
		defer r.ln.Close()
		r.pair()
		r.write(a, source[:100])
		r.must(a.Close())
		r.expectAll(b, source[:100])
	})
}

func TestBusyTrunksGetCompanyUpToTheNumberOfPollers(t *testing.T) {
	inRig(t, fastLink, Config{}, func(r *rig) {
		r.engine.maxTrunks = func() int { return 2 }
		r.pair()
		for _, want := range []int{1, 2, 2} {
			a, b := r.pair()
			r.wantTrunks(want)
			go func() { _ = readToEnd(b) }()
			r.write(a, source[:1<<20])
		}
	})
}

// roundTrip sends a byte each way.
func (r *rig) roundTrip(a, b *Conn) {
	r.t.Helper()
	for _, ends := range [][2]*Conn{{a, b}, {b, a}} {
		r.write(ends[0], source[:1])
		_, err := ends[1].Read(make([]byte, 1))
		r.must(err)
	}
}

// flood writes to c until it is closed.
func flood(c *Conn) {
	for err := error(nil); err == nil; {
		_, err = c.Write(source)
	}
}

func TestStreamsThatAreNotReadDelayNoOther(t *testing.T) {
	inRig(t, fastLink, Config{}, func(r *rig) {
		a, b := r.pair()
		go func() { _ = readToEnd(b) }()
		r.write(a, source)
		for range 20 {
			unread, _ := r.pair()
			go flood(unread)
		}
		// The link needs 2.2 ms for this and their 20 windows, and a sweep would add 2 ms each time.
		r.takes(0, 3*time.Millisecond, func() { r.write(a, source) })
	})
}

func TestShortMessagesPassAReaderThatHoldsTheRing(t *testing.T) {
	inRig(t, fastLink, Config{}, func(r *rig) {
		a, b := r.pair()
		bulk, slow := r.pair()
		go flood(bulk)
		_, err := io.CopyN(io.Discard, slow, 8<<20)
		r.must(err)
		slow.runner.mu.Lock()
		slow.stream.SetReading(true) // as if its reader had lost the processor
		slow.runner.mu.Unlock()
		time.Sleep(200 * time.Microsecond)
		for range 20 {
			r.takes(0, 50*time.Microsecond, func() { r.roundTrip(a, b) })
		}
	})
}

func TestBulkStreamsTakeTurnsAndLeaveTheSendQueueShort(t *testing.T) {
	inRig(t, sim.Config{Rate: 8e9, Delay: 5 * time.Microsecond}, Config{}, func(r *rig) {
		a, b := r.pair()
		var readers []*Conn
		for range 4 {
			writer, reader := r.pair()
			go flood(writer)
			go func() { _ = readToEnd(reader) }()
			readers = append(readers, reader)
		}
		time.Sleep(20 * time.Millisecond)
		r.takes(0, 1100*time.Microsecond, func() { r.roundTrip(a, b) }) // 1 MiB takes 1.05 ms
		for _, reader := range readers {
			if read := reader.Stats().BytesRead; read < 4<<20 {
				t.Errorf("a stream has had %d of 20 million bytes", read)
			}
		}
	})
}

func TestWriteWaitsWhileTheDeviceIsTooFarBehind(t *testing.T) {
	inRig(t, sim.Config{Rate: 10e9}, Config{}, func(r *rig) {
		a, b := r.pair()
		go func() { _ = readToEnd(b) }()
		for _, size := range []int{len(source), 64 << 10, 64 << 10, 64 << 10, 1 << 20} {
			r.write(a, source[:size])
			time.Sleep(100 * time.Microsecond)
			if missing := a.Stats().BytesWritten - b.Stats().BytesRead; missing > 0 {
				t.Errorf("an exit after a write of %d bytes would lose %d", size, missing)
			}
		}
	})
}

func TestWritesThatHaveToWaitShareMessages(t *testing.T) {
	inRig(t, fastLink, Config{}, func(r *rig) {
		var conns []*Conn
		for range 500 {
			c, _ := r.pair()
			conns = append(conns, c)
		}
		before := conns[0].Stats().Doorbells
		var writes sync.WaitGroup
		for _, c := range conns {
			writes.Go(func() { r.write(c, source[:64]) })
		}
		writes.Wait()
		if posts := conns[0].Stats().Doorbells - before; posts > 50 {
			t.Errorf("%d writes took %d posts", len(conns), posts)
		}
	})
}

func TestUnreadBytesOfATrunkAreLimited(t *testing.T) {
	const streams, windows, reserve = 10, 2, defaultWindow / 64
	inRig(t, sim.Config{}, Config{Windows: windows}, func(r *rig) {
		held := 0
		for range streams {
			c, _ := r.pair()
			r.must(c.SetWriteDeadline(time.Now().Add(time.Second)))
			n, err := c.Write(source)
			r.want(err, os.ErrDeadlineExceeded)
			held += n
		}
		if want := windows*defaultWindow + (streams-windows)*reserve; held != want {
			t.Errorf("the peer holds %d bytes, want %d", held, want)
		}
		a, b := r.pair()
		go func() {
			_, _ = a.Write(source[:1<<20])
			a.Abandon()
		}()
		r.expectAll(b, source[:1<<20])
	})
}

func TestTrickleGivesBackItsLargeSlots(t *testing.T) {
	inRig(t, fastLink, Config{}, func(r *rig) {
		a, b := r.pair()
		go func() { _ = readToEnd(b) }()
		r.write(a, source)
		for i := range 40 {
			r.write(a, source[:32<<10])
			time.Sleep(link.Period / 4)
			if ring := b.Stats().RingBytes; i >= 12 && ring > link.OwnSlots*link.SmallSlot {
				t.Fatalf("after %d s the ring has %d bytes", i/4, ring)
			}
		}
	})
}

func TestRingGrowsOnAVeryLongPath(t *testing.T) {
	inRig(t, sim.Config{Delay: 200 * time.Millisecond}, Config{}, func(r *rig) {
		a, b := r.pair()
		go func() { _ = readToEnd(b) }()
		r.takes(0, 30*time.Second, func() { r.write(a, source) }) // small slots would take four minutes
	})
}

func TestTrunkFollowsItsStrictestKeepAlive(t *testing.T) {
	for closeStrict, want := range map[bool]time.Duration{false: 33 * time.Second, true: 45 * time.Second} {
		inRig(t, sim.Config{}, withoutRecovery, func(r *rig) {
			usual, _ := r.pair()
			off, _ := r.pair()
			strict, _ := r.pair()
			r.must(strict.SetKeepAlivePeriod(3 * time.Second))
			r.must(off.SetKeepAlive(false))
			if closeStrict {
				r.must(strict.Close())
			}
			time.Sleep(time.Second / 5)
			r.net.Cut()
			r.takes(want-time.Second, want+2*time.Second, func() { r.want(readToEnd(usual), syscall.ETIMEDOUT) })
		})
	}
}
