package engine

import (
	"bytes"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rdmanet/rdmanet/internal/engine/link"
	"github.com/rdmanet/rdmanet/internal/engine/onesided"
	"github.com/rdmanet/rdmanet/internal/os/pages"
	"github.com/rdmanet/rdmanet/internal/transport/fabric"
	"github.com/rdmanet/rdmanet/internal/transport/sim"
)

// foreignRegion returns a region that holds the start of source.
func (r *rig) foreignRegion(size int) *onesided.Region {
	mem, err := pages.Map(size)
	r.must(err)
	copy(mem, source)
	region, err := onesided.RegionOf(mem)
	r.must(err)
	r.t.Cleanup(func() {
		_ = region.Close() // the test may have closed it
		pages.Unmap(mem)
	})
	return region
}

// An interruption ends a WriteRegion 10 ms from now, with the error that it names.
type interruption struct {
	start func(*Conn, *onesided.Region)
	want  error
}

const interruptAfter = 10 * time.Millisecond

var interruptions = map[string]interruption{
	"deadline": {func(c *Conn, _ *onesided.Region) {
		_ = c.SetWriteDeadline(time.Now().Add(interruptAfter))
	}, os.ErrDeadlineExceeded},
	"Close": {func(c *Conn, _ *onesided.Region) {
		time.AfterFunc(interruptAfter, func() { _ = c.Close() })
	}, net.ErrClosed},
	"CloseWrite": {func(c *Conn, _ *onesided.Region) {
		time.AfterFunc(interruptAfter, func() { _ = c.CloseWrite() })
	}, syscall.EPIPE},
	"Region.Close": {func(_ *Conn, region *onesided.Region) {
		time.AfterFunc(interruptAfter, func() { _ = region.Close() })
	}, net.ErrClosed},
}

// The frames in flight take over a second in all, and each takes less.
func TestInterruptedWriteRegionWaitsForASlowLink(t *testing.T) {
	for name, in := range interruptions {
		t.Run(name, func(t *testing.T) {
			inRig(t, sim.Config{Rate: 100_000}, Config{KeepAlive: -1}, func(r *rig) {
				c, peer := r.pair()
				region := r.foreignRegion(1 << 20)
				in.start(c, region)
				var n int
				var err error
				r.takes(onesided.WithdrawTimeout*3/2, 3*time.Second, func() { n, err = c.WriteRegion(region, 0, 1<<20) })
				r.want(err, in.want)
				clear(region.Bytes())
				_ = c.Close() // it may be the second
				if got, err := io.ReadAll(peer); err != nil || n == 0 || !bytes.Equal(got, source[:n]) {
					t.Fatalf("wrote %d bytes; read %d, %v, or wrong ones", n, len(got), err)
				}
			})
		})
	}
}

func TestInterruptedWriteRegionEndsADeadConnection(t *testing.T) {
	for name, in := range interruptions {
		t.Run(name, func(t *testing.T) {
			inRig(t, sim.Config{}, withoutRecovery, func(r *rig) {
				c, _ := r.pair()
				region := r.foreignRegion(1000)
				wrapEndpoint(c, func(ep fabric.Endpoint) slowStopEndpoint { return slowStopEndpoint{ep} }) // the flush is enough
				r.net.Cut()
				in.start(c, region)
				r.takes(onesided.WithdrawTimeout, onesided.WithdrawTimeout+2*interruptAfter, func() {
					_, err := c.WriteRegion(region, 0, 1000)
					r.want(err, in.want)
				})
				if name != "Close" {
					r.want(readToEnd(c), syscall.ECONNABORTED)
				}
			})
		})
	}
}

func TestInterruptedWriteRegionLetsItsNeighboursRideOutAnOutage(t *testing.T) {
	inRig(t, sim.Config{Delay: 2 * time.Second}, Config{}, func(r *rig) {
		c, _ := r.pair()
		a, b := r.pair()
		r.must(c.SetWriteDeadline(time.Now().Add(interruptAfter)))
		_, err := c.WriteRegion(r.foreignRegion(1<<20), 0, 1<<20)
		r.want(err, os.ErrDeadlineExceeded)
		r.roundTrip(a, b)
	})
}

func TestWriteRegionLeavesSmallSlotsForOthers(t *testing.T) {
	noLargeSlots := func(call sim.Call) error {
		if call == sim.CallTryGet {
			return syscall.ENOMEM
		}
		return nil
	}
	inRig(t, sim.Config{Delay: 50 * time.Microsecond, Fault: noLargeSlots}, Config{}, func(r *rig) {
		c, peer := r.pair()
		a, b := r.pair()
		region := r.foreignRegion(4 << 20)
		go func() { _ = readToEnd(peer) }()
		go func() { _, _ = c.WriteRegion(region, 0, 4<<20) }()
		time.Sleep(time.Millisecond)
		r.takes(0, 300*time.Microsecond, func() { r.roundTrip(a, b) })
	})
}

func TestForeignRegionWaitsForADeviceThatDoesNotFlush(t *testing.T) {
	inRig(t, sim.Config{}, Config{KeepAlive: -1, OutageTimeout: -1}, func(r *rig) {
		c, peer := r.pair()
		region := r.foreignRegion(1000)
		wrapEndpoint(c, func(ep fabric.Endpoint) slowStopEndpoint { return slowStopEndpoint{ep} })
		r.must(peer.SetLinger(0))
		r.net.Cut()
		r.must(peer.Close())
		time.Sleep(time.Minute) // c is now the only endpoint
		written := make(chan error, 1)
		go func() {
			_, err := c.WriteRegion(region, 0, 1000)
			written <- err
		}()
		time.Sleep(time.Millisecond)
		r.net.Break(rand.New(rand.NewPCG(0, 0)), errInjected, sim.Removed)
		time.Sleep(2 * drainGrace)
		r.takes(time.Minute-drainGrace, time.Minute, func() { r.must(region.Close()) })
		r.want(<-written, errInjected)
	})
}

func TestRegionIsRegisteredOnceForADomain(t *testing.T) {
	registrations := 0
	count := func(call sim.Call) error {
		if call == sim.CallRegister {
			if registrations++; registrations == 1 {
				return errInjected
			}
		}
		return nil
	}
	inRig(t, sim.Config{Fault: count}, Config{}, func(r *rig) {
		region := r.foreignRegion(1000)
		first, _ := r.pair()
		n, err := first.WriteRegion(region, 0, 1000)
		if r.want(err, errInjected); n != 0 {
			t.Fatalf("wrote %d bytes of memory that is not registered", n)
		}
		for range 3 {
			c, peer := r.pair()
			for _, end := range []*Conn{first, c, peer} {
				_, err := end.WriteRegion(region, 0, 1000)
				r.must(err)
			}
			r.must(c.Close())
			r.must(peer.Close())
			time.Sleep(time.Second)
		}
		if held := r.net.Usage().Registrations; held != 1 || registrations != 2 {
			t.Fatalf("%d registrations are held, after %d tries", held, registrations)
		}
		r.must(region.Close())
		if held := r.net.Usage().Registrations; held != 0 {
			t.Fatalf("%d registrations outlast the region", held)
		}
	})
}

func TestWriteRegionGrowsTheRingOfALongLink(t *testing.T) {
	inRig(t, sim.Config{Rate: 100e9, Delay: time.Millisecond}, Config{}, func(r *rig) {
		c, peer := r.pair()
		region := r.foreignRegion(1 << 20)
		go readToEnd(peer) //nolint:errcheck // it ends with the test
		for range 20 {
			_, err := c.WriteRegion(region, 0, 1<<20)
			r.must(err)
		}
		if ring := peer.Stats().RingBytes; ring <= link.MinLargeSlots*link.LargeSlot {
			t.Errorf("the ring has %d bytes", ring)
		}
	})
}

func TestDeadlineInterruptsASlowRegistration(t *testing.T) {
	inRig(t, sim.Config{}, Config{}, func(r *rig) {
		c, _ := r.pair()
		region := r.foreignRegion(1000)
		wrapEndpoint(c, func(ep fabric.Endpoint) slowRegisterEndpoint { return slowRegisterEndpoint{ep} })
		r.must(c.SetWriteDeadline(time.Now().Add(interruptAfter)))
		r.takes(interruptAfter, 2*interruptAfter, func() {
			_, err := c.WriteRegion(region, 0, 1000)
			r.want(err, os.ErrDeadlineExceeded)
		})
		time.Sleep(time.Second)
		r.must(c.SetWriteDeadline(time.Time{}))
		r.takes(0, interruptAfter, func() {
			_, err := c.WriteRegion(region, 0, 1000)
			r.must(err)
		})
	})
}

type slowRegisterEndpoint struct{ fabric.Endpoint }

func (e slowRegisterEndpoint) Register(mem []byte, access fabric.Access) (fabric.Registration, error) {
	time.Sleep(time.Second)
	return e.Endpoint.Register(mem, access)
}

// A oneBufferEndpoint is on a device that takes only one buffer in a send.
type oneBufferEndpoint struct{ fabric.Endpoint }

func (oneBufferEndpoint) Domain() *fabric.Domain { return nil }

func TestWriteRegionCopiesForADeviceThatTakesOneBuffer(t *testing.T) {
	inRig(t, sim.Config{}, Config{}, func(r *rig) {
		c, peer := r.pair()
		wrapEndpoint(c, func(ep fabric.Endpoint) oneBufferEndpoint { return oneBufferEndpoint{ep} })

		fd, err := unix.MemfdCreate("test", unix.MFD_CLOEXEC)
		r.must(err)
		defer unix.Close(fd)
		r.must(unix.Ftruncate(fd, 100))
		dmaBuf, err := onesided.RegionOfDMABuf(fd, 0, 100)
		r.must(err)
		_, err = c.WriteRegion(dmaBuf, 0, 100)
		r.want(err, errDMABufNoTail)
		r.must(dmaBuf.Close())

		const size = 200_000
		region := r.foreignRegion(size)
		n, err := c.WriteRegion(region, 3, size-3)
		r.must(err)
		clear(region.Bytes())
		if inPlace, held := c.Stats().BytesInPlace, r.net.Usage().Registrations; n != size-3 || inPlace != 0 || held != 0 {
			t.Errorf("wrote %d bytes, %d of them in place, with %d registrations", n, inPlace, held)
		}
		r.must(c.CloseWrite())
		if got, err := io.ReadAll(peer); err != nil || !bytes.Equal(got, source[3:size]) {
			t.Fatalf("read %d bytes, %v, or wrong ones", len(got), err)
		}
	})
}
