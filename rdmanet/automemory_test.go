package rdmanet_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/rdmanet/rdmanet/internal/transport/fabric"
	"github.com/rdmanet/rdmanet/internal/transport/sim"
	"github.com/rdmanet/rdmanet/rdmanet"
)

// A mutedTransport counts dials, and while it is muted lets them wait for ever.
type mutedTransport struct {
	*sim.Network
	muted atomic.Bool
	over  chan struct{} // closed when the test ends
	dials atomic.Int32
}

func (t *mutedTransport) Dial(ctx context.Context, local, remote netip.AddrPort, opts fabric.Options) (fabric.Endpoint, error) {
	muted := t.muted.Load()
	if t.dials.Add(1); muted {
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-t.over:
		}
	}
	return t.Network.Dial(ctx, local, remote, opts)
}

func (t *mutedTransport) wantDials(tb testing.TB, want int32) {
	tb.Helper()
	eventually(tb, func() error {
		if rdmanet.Rechecks() > 0 || t.dials.Load() < want {
			return errors.New("a dial has yet to start, or a recheck to end")
		}
		return nil
	})
	if got := t.dials.Load(); got != want {
		tb.Fatalf("RDMA was dialled %d times, want %d", got, want)
	}
}

// silentFabric gives "auto" a fabric on which no host answers.
func silentFabric(t *testing.T) *mutedTransport {
	muted := &mutedTransport{Network: sim.New(sim.Config{}), over: make(chan struct{})}
	muted.muted.Store(true)
	autoOver(t, muted)
	t.Cleanup(rdmanet.SetHeadStart(200 * time.Millisecond))
	t.Cleanup(rdmanet.SetRetryAfter(time.Hour))
	t.Cleanup(func() {
		close(muted.over)
		muted.wantDials(t, muted.dials.Load())
	})
	return muted
}

func dialSilentHost(t *testing.T, ln net.Listener) {
	t.Helper()
	client, reason := dialAuto(t, rdmanet.Dialer{}, ln.Addr().String())
	wantErr(t, reason, os.ErrDeadlineExceeded)
	exchange(t, client, accept(t, ln))
}

func TestAutoWaitsOnceForAllPortsOfASilentHost(t *testing.T) {
	muted := silentFabric(t)
	var ln net.Listener
	for range 5 {
		ln = tcp.listen(t, rdmanet.ListenConfig{})
		dialSilentHost(t, ln)
	}
	muted.wantDials(t, 1)

	// Later dials start one recheck between them, and do not wait for it.
	rdmanet.AgeFailures()
	dialSilentHost(t, ln)
	dialSilentHost(t, ln)
	muted.wantDials(t, 2)
	dialSilentHost(t, ln)
	muted.wantDials(t, 2)
}

func TestAutoRemembersASilentHostWhoseTCPPortIsClosed(t *testing.T) {
	muted := silentFabric(t)
	ln := tcp.listen(t, rdmanet.ListenConfig{})
	must(t, ln.Close())
	for range 3 {
		_, err := rdmanet.Dial("auto", ln.Addr().String())
		wantOpError(t, err, "dial", syscall.ECONNREFUSED)
	}
	muted.wantDials(t, 1)
}

func TestAutoFindsThatAHostHasGainedRDMA(t *testing.T) {
	for _, recheckedPort := range []string{"auto", "tcp"} { // a refusal is an answer too
		t.Run(recheckedPort, func(t *testing.T) {
			muted := silentFabric(t)
			ln := listen(t, rdmanet.ListenConfig{}, "auto", "127.0.0.1:0")
			other := listen(t, rdmanet.ListenConfig{}, recheckedPort, "127.0.0.1:0")
			dialSilentHost(t, ln)
			muted.wantDials(t, 1)

			muted.muted.Store(false)
			t.Cleanup(rdmanet.SetHeadStart(patience))
			rdmanet.AgeFailures()
			dialSilentHost(t, other)
			muted.wantDials(t, 2)
			expectNoMore(t, other)
			client, reason := dialAuto(t, rdmanet.Dialer{}, ln.Addr().String())
			must(t, reason)
			exchange(t, client, accept(t, ln))
		})
	}
}

func TestAutoKeepsARefusalToItsPort(t *testing.T) {
	muted := silentFabric(t)
	muted.muted.Store(false)
	t.Cleanup(rdmanet.SetHeadStart(patience))
	plain, both := tcp.listen(t, rdmanet.ListenConfig{}), listen(t, rdmanet.ListenConfig{}, "auto", "127.0.0.1:0")
	for range 2 {
		_, reason := dialAuto(t, rdmanet.Dialer{}, plain.Addr().String())
		wantErr(t, reason, syscall.ECONNREFUSED)
	}
	_, reason := dialAuto(t, rdmanet.Dialer{}, both.Addr().String())
	must(t, reason)
	muted.wantDials(t, 2)
}

func TestAutoConcurrentFirstDialsEachGiveOneConnection(t *testing.T) {
	silentFabric(t)
	ln := listen(t, rdmanet.ListenConfig{}, "auto", "127.0.0.1:0")
	const dials = 20
	var wg sync.WaitGroup
	for range dials {
		wg.Go(func() {
			c, err := rdmanet.Dial("auto", ln.Addr().String())
			if err != nil {
				t.Error(err)
				return
			}
			_ = c.Close()
		})
	}
	wg.Wait()
	for range dials {
		expectEOF(t, accept(t, ln))
	}
	expectNoMore(t, ln)
}

func TestAutoDoesNotJudgeAHostByADialWithAShortTimeout(t *testing.T) {
	muted := silentFabric(t)
	t.Cleanup(rdmanet.SetHeadStart(time.Hour))
	ln := listen(t, rdmanet.ListenConfig{}, "auto", "127.0.0.1:0")
	c, err := rdmanet.DialTimeout("auto", ln.Addr().String(), 6*time.Second) // of which TCP gets half
	exchange(t, keep(t, c, err), accept(t, ln))
	eventually(t, func() error {
		if muted.dials.Load() < 2 {
			return errors.New("no recheck has started")
		}
		return nil
	})

	muted.muted.Store(false)
	other := listen(t, rdmanet.ListenConfig{}, "auto", "127.0.0.1:0")
	_, reason := dialAuto(t, rdmanet.Dialer{}, other.Addr().String())
	must(t, reason)
}

func TestAutoWarnsOnceForEachPeer(t *testing.T) {
	autoOver(t, sim.New(sim.Config{}))
	t.Cleanup(rdmanet.SetHeadStart(patience))
	core, logs := observer.New(zap.WarnLevel)
	d := rdmanet.Dialer{Config: rdmanet.Config{Logger: zap.New(core)}}
	for range 2 {
		address := tcp.listen(t, rdmanet.ListenConfig{}).Addr().String()
		for range 3 {
			_, reason := dialAuto(t, d, address)
			wantErr(t, reason, syscall.ECONNREFUSED)
			rdmanet.AgeFailures()
		}
		lines := logs.TakeAll()
		if len(lines) != 1 || lines[0].ContextMap()["address"] != address || !strings.Contains(fmt.Sprint(lines[0].ContextMap()["error"]), "refused") {
			t.Errorf("the log has %v", lines)
		}
	}
}

func TestAutoDoesNotWarnOnAHostWithoutADevice(t *testing.T) {
	if rdmanet.Available() == nil {
		t.Skip("this host has a device")
	}
	core, logs := observer.New(zap.WarnLevel)
	d := rdmanet.Dialer{Config: rdmanet.Config{Logger: zap.New(core)}}
	_, reason := dialAuto(t, d, tcp.listen(t, rdmanet.ListenConfig{}).Addr().String())
	wantErr(t, reason, rdmanet.ErrUnavailable)
	if logs.Len() > 0 {
		t.Errorf("the log has %v", logs.All())
	}
}
