package engine

import (
	"context"
	"fmt"
	"io"
	"net/netip"
	"os"
	"syscall"
	"testing"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/rdmanet/rdmanet/internal/engine/link"
	"github.com/rdmanet/rdmanet/internal/engine/onesided"
	"github.com/rdmanet/rdmanet/internal/transport/fabric"
	"github.com/rdmanet/rdmanet/internal/transport/sim"
)

func TestKeepAliveFindsASilentPeer(t *testing.T) {
	for _, written := range []int{0, 64 << 20} {
		core, logs := observer.New(zap.DebugLevel)
		inRig(t, sim.Config{}, Config{KeepAlive: 2 * time.Second, OutageTimeout: -1, Logger: zap.New(core)}, func(r *rig) {
			a, _ := r.pair()
			go func() { _, _ = a.Write(make([]byte, written)) }()
			time.Sleep(time.Minute)
			before := ReadMetrics()
			r.net.Cut()
			r.takes(5*time.Second, 8*time.Second, func() {
				err := readToEnd(a)
				if r.want(err, syscall.ETIMEDOUT); os.IsTimeout(err) {
					t.Errorf("%v looks like a deadline", err)
				}
			})
			r.must(a.Close()) // the probes have confirmed all that was written
			time.Sleep(5 * time.Second)
			if failures := ReadMetrics().Failures - before.Failures; failures != 2 || logs.Len() != 2 {
				t.Errorf("%d failures counted, and logged: %v", failures, logs.All())
			}
		})
	}
}

func TestKeepAliveCountsFromTheLastMessage(t *testing.T) {
	inRig(t, sim.Config{}, Config{KeepAlive: 16 * time.Second, OutageTimeout: -1}, func(r *rig) {
		a, b := r.pair()
		time.Sleep(time.Second)
		r.write(b, source[:1])
		time.Sleep(time.Second)
		r.net.Cut()
		r.takes(47*time.Second, 49*time.Second, func() { r.want(readToEnd(a), syscall.ETIMEDOUT) })
	})
}

func TestOrderlyUseLogsNothing(t *testing.T) {
	core, logs := observer.New(zap.DebugLevel)
	inRig(t, sim.Config{}, Config{Logger: zap.New(core)}, func(r *rig) {
		a, b := r.pair()
		r.write(a, source[:100_000])
		r.must(a.Close())
		r.want(readToEnd(b), io.EOF)
		r.must(b.Close())
	})
	if logs.Len() > 0 {
		t.Errorf("logged %v", logs.All())
	}
}

func TestCloseGivesUpOnASilentHostOnce(t *testing.T) {
	for _, cfg := range []Config{{}, {DisableSharing: true}} {
		closeManyToASilentHost(t, cfg)
	}
}

func closeManyToASilentHost(t *testing.T, cfg Config) {
	inRig(t, sim.Config{}, cfg, func(r *rig) {
		var conns []*Conn
		for range 101 {
			a, b := r.pair()
			r.write(b, source[:1])
			conns = append(conns, a)
		}
		time.Sleep(time.Second)
		r.net.Cut()
		r.takes(time.Second, 2*time.Second, func() {
			for _, c := range conns[1:] {
				r.want(c.Close(), ErrUnconfirmed)
			}
		})
		r.must(conns[0].SetLinger(3 * time.Second))
		r.takes(3*time.Second, 3100*time.Millisecond, func() { r.want(conns[0].Close(), ErrUnconfirmed) })
	})
}

func TestCloseWaitsWhileThereIsProgress(t *testing.T) {
	inRig(t, sim.Config{Rate: 100_000}, Config{}, func(r *rig) {
		a, b := r.pair()
		r.write(a, source[:30_000])
		r.must(a.Close())
		r.want(readToEnd(b), io.EOF)
	})
}

func TestUnconfirmedCloseCarriesOn(t *testing.T) {
	inRig(t, sim.Config{Delay: 2 * time.Second}, Config{}, func(r *rig) {
		a, b := r.pair()
		r.write(a, source[:100])
		r.want(a.Close(), ErrUnconfirmed)
		r.want(readToEnd(b), io.EOF)
		if got := b.Stats().BytesRead; got != 100 {
			t.Errorf("read %d bytes", got)
		}
	})
}

func TestDialToASilentHostEndsWithItsContext(t *testing.T) {
	inRig(t, sim.Config{}, Config{}, func(r *rig) {
		r.net.Cut()
		ctx, cancel := context.WithTimeout(r.t.Context(), time.Second)
		defer cancel()
		_, err := r.engine.Dial(ctx, netip.AddrPort{}, r.ln.Addr(), r.cfg)
		r.want(err, context.DeadlineExceeded)
	})
}

// TestRingFillsTheLink checks the flow control alone: in virtual time, copies are free.
func TestRingFillsTheLink(t *testing.T) {
	for _, gbits := range []int64{100, 400} {
		t.Run(fmt.Sprint(gbits), func(t *testing.T) {
			inRig(t, sim.Config{Rate: gbits * 1e9, Delay: 5 * time.Microsecond}, Config{}, func(r *rig) {
				a, b := r.pair()
				go func() { _ = readToEnd(b) }()
				start, filled := time.Now(), false
				for !filled && time.Since(start) < 10*time.Millisecond {
					from, before := time.Now(), b.Stats().BytesRead
					r.write(a, source)
					share := float64(b.Stats().BytesRead-before) * 8 / time.Since(from).Seconds() / float64(gbits*1e9)
					t.Logf("by %v: %.0f%% of the link, with a ring of %d KiB", time.Since(start), 100*share, b.Stats().RingBytes>>10)
					filled = share > 0.98
				}
				if !filled {
					t.Error("the link is not full")
				}
				time.Sleep(3 * link.Period)
				if ring, usage := b.Stats().RingBytes, r.net.Usage(); ring > link.OwnSlots*link.SmallSlot || usage.Slots > 0 {
					t.Errorf("an idle ring has %d bytes, and the pair holds %+v", ring, usage)
				}
			})
		})
	}
}

// A slowHandshake returns only after the peer has come and gone.
type slowHandshake struct {
	*sim.Network
	fabric.Endpoint
}

func (s slowHandshake) Dial(ctx context.Context, local, remote netip.AddrPort, opts fabric.Options) (_ fabric.Endpoint, err error) {
	s.Endpoint, err = s.Network.Dial(ctx, local, remote, opts)
	return s, err
}

func (s slowHandshake) Handshake(ctx context.Context, data []byte, down func(error)) ([]byte, error) {
	defer time.Sleep(2 * openTimeout)
	return s.Endpoint.Handshake(ctx, data, down)
}

func TestDialFailsIfThePeerLeavesDuringTheHandshake(t *testing.T) {
	inRig(t, sim.Config{}, Config{RemoteMemory: true}, func(r *rig) {
		_, err := newBubbleEngine(slowHandshake{Network: r.net}).Dial(r.t.Context(), netip.AddrPort{}, r.ln.Addr(), r.cfg)
		r.want(err, syscall.ECONNREFUSED)
	})
}

// A slowStop's dialled endpoints take a minute to stop.
type slowStop struct {
	*sim.Network
	fabric.Endpoint
}

func (s slowStop) Dial(ctx context.Context, local, remote netip.AddrPort, opts fabric.Options) (_ fabric.Endpoint, err error) {
	s.Endpoint, err = s.Network.Dial(ctx, local, remote, opts)
	return s, err
}

func (s slowStop) Stop() {
	time.Sleep(time.Minute)
	s.Endpoint.Stop()
}

func TestSlowTeardownHoldsUpNoAccept(t *testing.T) {
	inRig(t, sim.Config{}, Config{DisableSharing: true}, func(r *rig) {
		r.engine = newBubbleEngine(slowStop{Network: r.net})
		r.listen(r.cfg)
		for range maxAccepts {
			a, _ := r.pair()
			r.must(a.Close())
		}
		time.Sleep(time.Second)
		r.takes(0, time.Second, func() { r.pair() })
		time.Sleep(maxAccepts * time.Minute)
	})
}

// The context ends just as the job does, which then moves to another connection.
func TestLateCancellationLeavesAJobAlone(t *testing.T) {
	const trip = 10 * time.Microsecond
	inRig(t, sim.Config{Delay: trip / 2}, Config{RemoteMemory: true}, func(r *rig) {
		region, err := onesided.NewRegion(8)
		r.must(err)
		defer region.Close()
		var remotes [2]*onesided.Remote
		for i := range remotes {
			user, owner := r.pair()
			x, err := owner.runner.memory.Export(region, fabric.RemoteRead)
			r.must(err)
			token := x.Token()
			remotes[i], err = user.runner.memory.Import(token[:])
			r.must(err)
		}
		var j onesided.Job
		for i := range 5000 {
			ctx, cancel := context.WithTimeout(r.t.Context(), trip)
			r.must(j.Add(onesided.Op{Kind: fabric.OpRead, Remote: remotes[i%2], Buf: make([]byte, 8)}))
			j.Start()
			_ = j.Wait(ctx) // either may win
			cancel()
		}
		for _, remote := range remotes {
			r.must(j.Add(onesided.Op{Kind: fabric.OpRead, Remote: remote, Buf: make([]byte, 8)}))
			j.Start()
			r.takes(trip, time.Millisecond, func() { r.must(j.Wait(r.t.Context())) })
		}
	})
}
