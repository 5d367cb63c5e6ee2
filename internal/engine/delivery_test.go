package engine

import (
	"bytes"
	"context"
	"io"
	"math/rand/v2"
	"net"
	"net/netip"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rdmanet/rdmanet/internal/engine/link"
	"github.com/rdmanet/rdmanet/internal/transport/fabric"
	"github.com/rdmanet/rdmanet/internal/transport/sim"
)

// This file tests that a Close that succeeds has delivered, and that a pause of this
// process costs no peer its connection.

// stoppable gives the listener an engine of its own, and returns the means to stop it.
func (r *rig) stoppable() (stop func() (resume func())) {
	dialer := r.engine
	r.engine = newBubbleEngine(r.net)
	var f freezer
	f.control(r.engine)
	r.listen(r.cfg)
	r.engine = dialer
	return func() func() {
		synctest.Wait()
		resume, thaw := r.net.Pause(false), f.freeze()
		return func() { resume(); thaw() }
	}
}

func (r *rig) dial() Pending {
	r.t.Helper()
	pending, err := r.engine.Dial(r.t.Context(), netip.AddrPort{}, r.ln.Addr(), r.cfg)
	r.must(err)
	return pending
}

func (r *rig) expectAll(c *Conn, want []byte) {
	r.t.Helper()
	got, err := io.ReadAll(c)
	if r.must(err); !bytes.Equal(got, want) {
		r.t.Fatalf("read %d bytes, which are not the %d written", len(got), len(want))
	}
}

func TestStoppedListenerLosesNothing(t *testing.T) {
	inRig(t, sim.Config{SeparateQueues: true}, Config{}, func(r *rig) {
		stop := r.stoppable()
		pending := r.dial()
		resume := stop()
		c := pending.Open()
		r.write(c, source[:100])
		r.must(c.Close())
		time.Sleep(2 * openTimeout)
		resume()
		r.expectAll(r.accept(), source[:100])
	})
}

func TestTimeInWhichTheListenerDidNotRunIsGivenBack(t *testing.T) {
	inRig(t, sim.Config{SeparateQueues: true}, Config{}, func(r *rig) {
		stop := r.stoppable()
		pending := r.dial()
		resume := stop()
		time.Sleep(2 * openTimeout) // as when the whole machine is suspended
		resume()
		time.Sleep(maxGrace / 2)
		c := pending.Open()
		r.write(c, source[:100])
		r.must(c.Close())
		r.expectAll(r.accept(), source[:100])
	})
}

// A slowAccepted transport's accepted endpoints are slow to abort and to stop.
type slowAccepted struct{ *sim.Network }

type (
	slowListener struct{ fabric.Listener }
	slowRequest  struct{ fabric.Request }
	slowEndpoint struct{ fabric.Endpoint }
)

func (s slowAccepted) Listen(addr netip.AddrPort, opts fabric.Options) (fabric.Listener, error) {
	l, err := s.Network.Listen(addr, opts)
	return slowListener{l}, err
}

func (l slowListener) Next() (fabric.Request, error) {
	r, err := l.Listener.Next()
	return slowRequest{r}, err
}

func (r slowRequest) Open() (fabric.Endpoint, error) {
	ep, err := r.Request.Open()
	return slowEndpoint{ep}, err
}

func (e slowEndpoint) Abort(cause error) { time.Sleep(drainGrace / 2); e.Endpoint.Abort(cause) }
func (e slowEndpoint) Stop()             { time.Sleep(drainGrace / 2); e.Endpoint.Stop() }

// The dialer speaks after the listener has given up, but before its device has stopped.
func TestBytesThatTheDeviceConfirmedOutliveATimeout(t *testing.T) {
	inRig(t, sim.Config{}, Config{}, func(r *rig) {
		r.engine = newBubbleEngine(slowAccepted{r.net})
		r.listen(r.cfg)
		pending := r.dial()
		time.Sleep(openTimeout + drainGrace/4)
		c := pending.Open()
		r.write(c, source[:100])
		r.must(c.Close())
		r.expectAll(r.accept(), source[:100])
	})
}

func TestCloseAfterAFailureIsUnconfirmed(t *testing.T) {
	for seed := range uint64(8) { // which picks the end that fails
		inRig(t, sim.Config{Delay: time.Millisecond}, withoutRecovery, func(r *rig) {
			a, _ := r.pair()
			r.write(a, source[:100])
			r.net.Break(rand.New(rand.NewPCG(seed, 0)), syscall.ENODEV, sim.Removed)
			if seed%2 == 0 {
				_ = readToEnd(a) // being told of the failure changes nothing
			}
			r.want(a.Close(), ErrUnconfirmed)
		})
	}
}

func TestCleanCloseIsNoReset(t *testing.T) {
	for name, leave := range map[string]func(*Conn){
		"the peer closes": func(c *Conn) { _ = c.Close() },
		"the peer exits": func(c *Conn) {
			c.runner.mu.Lock()
			defer c.runner.mu.Unlock()
			c.runner.fail(net.ErrClosed)
		},
	} {
		for _, iwarp := range []bool{false, true} {
			inRig(t, sim.Config{Delay: time.Millisecond, ReadsNeedRemoteWrite: iwarp}, Config{}, func(r *rig) {
				before := ReadMetrics()
				a, b := r.pair()
				go func() {
					_ = readToEnd(b)
					time.Sleep(time.Millisecond / 2)
					leave(b)
				}()
				r.write(a, source[:5])
				err := a.Close()
				time.Sleep(time.Minute)
				if after := ReadMetrics(); err != nil || after.Resets != before.Resets || after.Open != before.Open {
					t.Errorf("%s, on iWARP %v: Close gave %v, and %+v became %+v", name, iwarp, err, before, after)
				}
			})
		}
	}
}

func TestShutdownCountsAWriteThatWasDropped(t *testing.T) {
	inRig(t, sim.Config{}, Config{}, func(r *rig) {
		a, b := r.pair()
		r.must(b.Close())
		r.want(readToEnd(a), io.EOF)
		r.write(a, source[:5])
		r.want(a.Shutdown(context.Background()), syscall.EPIPE)
	})
}

// A posted receive cannot be withdrawn, so only the sender can use its slots up.
func TestStoppedSenderKeepsLargeSlotsUntilItRuns(t *testing.T) {
	inRig(t, sim.Config{SeparateQueues: true}, Config{}, func(r *rig) {
		stop := r.stoppable()
		receiver, sender := r.pair()
		go func() { _ = readToEnd(receiver) }()
		r.write(sender, source)
		resume := stop()
		time.Sleep(time.Minute)
		if ring := receiver.Stats().RingBytes; ring > link.MaxLargeSlots*link.LargeSlot {
			t.Errorf("the ring has %d bytes", ring)
		}
		resume()
		// The sender uses up the slots at once. It keeps its own borrowed ones until a whole period has not needed them.
		if time.Sleep(3 * link.Period); r.net.Usage().Slots > 0 {
			t.Errorf("%d large slots are still held", r.net.Usage().Slots)
		}
	})
}
