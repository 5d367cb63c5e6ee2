package engine

import (
	"bytes"
	"context"
	"io"
	"net"
	"net/netip"
	"os"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/rdmanet/rdmanet/internal/transport/fabric"
	"github.com/rdmanet/rdmanet/internal/transport/sim"
)

// card is a network whose device gives up on a silent peer as InfiniBand's does.
var card = sim.Config{Retries: 3500 * time.Millisecond}

func (r *rig) expect(c *Conn, want []byte) {
	r.t.Helper()
	got := make([]byte, len(want))
	_, err := io.ReadFull(c, got)
	if r.must(err); !bytes.Equal(got, want) {
		r.t.Fatal("the bytes read are not those written")
	}
}

// talking returns a connection that has carried bytes both ways.
func (r *rig) talking() (client, server *Conn) {
	client, server = r.pair()
	r.write(client, source[:1])
	r.expect(server, source[:1])
	r.write(server, source[:1])
	r.expect(client, source[:1])
	return client, server
}

// exit ends c's trunk as the end of its process would.
func exit(c *Conn) {
	c.runner.mu.Lock()
	defer c.runner.unlock()
	c.runner.fail(net.ErrClosed)
}

func TestBytesFlowSoonAfterAnOutage(t *testing.T) {
	for _, length := range []time.Duration{5 * time.Second, 20 * time.Second, 100 * time.Second} {
		for _, listenerWrites := range []bool{false, true} {
			// Without keepalive, only its heartbeat tells a dialer that just reads.
			inRig(t, card, Config{KeepAlive: -1}, func(r *rig) {
				from, to := r.talking()
				if listenerWrites {
					from, to = to, from
				}
				r.must(r.ln.Close())
				r.net.Cut()
				go func() { _, _ = from.Write(source[:3<<20]) }()
				time.Sleep(length)
				r.net.Mend()
				r.takes(0, time.Second, func() { r.expect(to, source[:3<<20]) })
			})
		}
	}
}

func TestAnOutageIsLoggedAndCounted(t *testing.T) {
	core, logs := observer.New(zap.WarnLevel)
	inRig(t, card, Config{Logger: zap.New(core)}, func(r *rig) {
		a, b := r.talking()
		before := ReadMetrics()
		r.net.Cut()
		time.Sleep(10 * time.Second)
		if s := a.Stats(); s.Path != "" || s.LinkLosses != 1 {
			t.Errorf("during the outage the dialer has %+v", s)
		}
		r.net.Mend()
		time.Sleep(time.Second)
		for _, c := range []*Conn{a, b} {
			if s := c.Stats(); s.Path != "sim0" || s.LinkLosses != 1 || s.Returns != 1 || s.Moves != 0 {
				t.Errorf("after the outage an end has %+v", s)
			}
		}
		after := ReadMetrics()
		lost, back := logs.FilterMessage("link lost").Len(), logs.FilterMessage("trunk is back on its first path").Len()
		if after.LinkLosses-before.LinkLosses != 2 || after.Returns-before.Returns != 2 || lost != 2 || back != 2 || logs.Len() != 4 {
			t.Errorf("metrics went from %+v to %+v, and the log has %v", before, after, logs.All())
		}
	})
}

func TestASilentPeerIsGivenUp(t *testing.T) {
	for _, c := range []struct{ dialer, listener, want time.Duration }{
		{0, 0, 2 * time.Minute},
		{10 * time.Second, 10 * time.Second, 10 * time.Second},
		{-1, 0, 0},
		{0, -1, 0},
	} {
		inRig(t, card, Config{OutageTimeout: c.dialer}, func(r *rig) {
			r.listen(Config{OutageTimeout: c.listener, Spin: -1})
			a, b := r.talking()
			r.net.Cut()
			r.write(a, source[:1])
			r.write(b, source[:1])
			r.takes(card.Retries+c.want, card.Retries+c.want+time.Second, func() {
				r.want(readToEnd(a), syscall.ETIMEDOUT)
				r.want(readToEnd(b), syscall.ETIMEDOUT)
			})
			r.want(a.Close(), ErrUnconfirmed)
		})
	}
}

func TestAnIdleConnectionWithoutKeepAliveOutlastsAnyOutage(t *testing.T) {
	inRig(t, card, Config{KeepAlive: -1, OutageTimeout: 5 * time.Second}, func(r *rig) {
		a, b := r.talking()
		time.Sleep(2 * heartbeat)
		r.net.Cut()
		time.Sleep(time.Minute)
		r.net.Mend()
		time.Sleep(time.Second)
		r.write(a, source[:5])
		r.expect(b, source[:5])
	})
}

func TestAKilledPeerIsAResetWithinASecond(t *testing.T) {
	for _, iwarp := range []bool{false, true} {
		for _, dialerDies := range []bool{false, true} {
			core, logs := observer.New(zap.WarnLevel)
			inRig(t, sim.Config{Retries: card.Retries, ReadsNeedRemoteWrite: iwarp}, Config{Logger: zap.New(core)}, func(r *rig) {
				survivor, dead := r.talking()
				if dialerDies {
					survivor, dead = dead, survivor
				}
				exit(dead)
				r.takes(0, time.Second, func() { r.want(readToEnd(survivor), syscall.ECONNRESET) })
				if time.Sleep(time.Second); survivor.Stats().LinkLosses+uint64(logs.FilterMessage("link lost").Len()) > 0 {
					t.Error("that has been taken for an outage")
				}
			})
		}
	}
}

func TestCallsDuringAnOutage(t *testing.T) {
	inRig(t, card, Config{}, func(r *rig) {
		a, b := r.talking()
		reader, _ := r.talking()
		r.net.Cut()
		time.Sleep(10 * time.Second)

		r.must(a.SetWriteDeadline(time.Now().Add(time.Second)))
		written, err := a.Write(source[:2*defaultWindow])
		if r.want(err, os.ErrDeadlineExceeded); written < defaultWindow/2 {
			t.Errorf("Write has taken only %d bytes", written)
		}
		r.must(reader.SetReadDeadline(time.Now().Add(time.Second)))
		r.takes(time.Second, time.Second, func() { r.want(readToEnd(reader), os.ErrDeadlineExceeded) })
		r.must(reader.SetReadDeadline(time.Time{}))
		time.AfterFunc(time.Second, reader.Abandon)
		r.takes(time.Second, time.Second, func() { r.want(readToEnd(reader), net.ErrClosed) })
		ctx, cancel := context.WithTimeout(r.t.Context(), time.Second)
		defer cancel()
		_, err = r.engine.Dial(ctx, netip.AddrPort{}, r.ln.Addr(), r.cfg)
		r.want(err, context.DeadlineExceeded)
		r.takes(time.Second, 2*time.Second, func() { r.want(a.Close(), ErrUnconfirmed) })

		time.AfterFunc(10*time.Second, r.net.Mend)
		r.takes(10*time.Second, 11*time.Second, func() { r.talking() })
		r.expect(b, source[:written])
		r.want(readToEnd(b), io.EOF)
	})
}

// longMessagesAreLost is an endpoint on a path whose MTU is too small.
type longMessagesAreLost struct{ fabric.Endpoint }

func (e longMessagesAreLost) Post(b *fabric.Batch) error {
	for _, s := range b.Sends {
		if len(s.Buf) > 1000 {
			return errInjected
		}
	}
	return e.Endpoint.Post(b)
}

type lossyDials struct{ fabric.Transport }

func (t lossyDials) Dial(ctx context.Context, local, remote netip.AddrPort, opts fabric.Options) (fabric.Endpoint, error) {
	ep, err := t.Transport.Dial(ctx, local, remote, opts)
	return longMessagesAreLost{ep}, err
}

func TestLinksThatBringNoProgressDoNotProlongAnOutage(t *testing.T) {
	inRig(t, card, Config{OutageTimeout: 5 * time.Second}, func(r *rig) {
		r.engine = newBubbleEngine(lossyDials{r.net})
		a, _ := r.talking()
		r.write(a, source[:2000])
		r.takes(5*time.Second, 6*time.Second, func() { r.want(readToEnd(a), syscall.ETIMEDOUT) })
	})
}

// refusedRedials refuses so many dials for a trunk's new links, as iWARP does if they fail at the listener.
type refusedRedials struct {
	fabric.Transport
	left *atomic.Int32
}

func (t refusedRedials) Dial(ctx context.Context, local, remote netip.AddrPort, opts fabric.Options) (fabric.Endpoint, error) {
	if opts.ForRedials && t.left.Add(-1) >= 0 {
		return nil, syscall.ECONNREFUSED
	}
	return t.Transport.Dial(ctx, local, remote, opts)
}

func TestOnIWARPARefusalOrTwoDoNotEndATrunk(t *testing.T) {
	inRig(t, sim.Config{Retries: card.Retries, ReadsNeedRemoteWrite: true}, Config{}, func(r *rig) {
		var refusals atomic.Int32
		refusals.Store(2)
		r.engine = newBubbleEngine(refusedRedials{r.net, &refusals})
		a, b := r.talking()
		a.runner.ep.transportDown(errInjected)
		r.write(a, source[:100])
		r.expect(b, source[:100])
	})
}
