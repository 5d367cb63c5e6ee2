package policy

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"sync/atomic"
	"syscall"
	"time"

	"go.uber.org/zap"

	"github.com/rdmanet/rdmanet/internal/engine"
	"github.com/rdmanet/rdmanet/internal/os/winsock"
	"github.com/rdmanet/rdmanet/internal/transport/fabric"
)

// headStart is how long RDMA has a dial to itself before TCP starts too. Only
// tests change it.
var headStart = 300 * time.Millisecond

// lastChance is how much longer RDMA has once TCP has failed.
const lastChance = 3 * time.Second

var (
	errNoRDMAAddress = fmt.Errorf("%w: Dialer.RDMAAddress gave no address for the peer", fabric.ErrUnavailable)
	errRDMASlow      = fmt.Errorf("the host did not answer over RDMA in time: %w", os.ErrDeadlineExceeded)
)

// dialAuto dials RDMA, and then TCP if it must. Its goroutines keep d, so that is a
// copy, and the Dialer of any other network stays off the heap.
func (d Dialer) dialAuto(ctx context.Context, t target) (Conn, error) {
	key := d.peerKey(t)
	recheck, reason := failures.recall(key)
	if recheck {
		go d.recheck(t, key, headStart)
	}
	if reason != nil {
		return d.fallBack(ctx, t, reason)
	}
	return d.raceTCP(ctx, t, key)
}

// raceTCP gives RDMA its head start, then dials TCP too, and records the outcome under key.
func (d *Dialer) raceTCP(ctx context.Context, t target, key peerKey) (Conn, error) {
	// Once TCP has started, it wins if it connects: cancelling it could leave
	// the listener a connection that no Dial returned. The listener sees nothing
	// of an RDMA connection that is dropped.
	rdmaCtx, stopRDMA := context.WithCancel(ctx)
	defer stopRDMA()
	tcpCtx, stopTCP := context.WithCancel(ctx)
	defer stopTCP()
	var pending engine.Pending
	var rdmaErr error
	done := make(chan struct{}) // closed once those two are set
	resolved := make(chan struct{})
	headStart := headStart
	if deadline, ok := ctx.Deadline(); ok {
		headStart = min(headStart, time.Until(deadline)/2) // TCP needs time too
	}
	go func() {
		defer close(done)
		if pending, rdmaErr = d.dialEngine(rdmaCtx, t, familyDelayWithin(headStart), func() { close(resolved) }); rdmaErr == nil {
			time.AfterFunc(headStart, stopTCP) // unless a firewall keeps it waiting
		}
	}()

	if d.RDMAAddress == nil {
		<-resolved // TCP would wait for the same name, so that time is not RDMA's
	}
	var reason error
	select {
	case <-done:
		if reason = rdmaErr; reason == nil {
			failures.forgetHost(key)
			return d.open(pending, t), nil
		}
	case <-time.After(headStart):
		reason = errRDMASlow
	}
	tcp, tcpErr := d.dialTCP(tcpCtx, t)
	if tcpErr != nil {
		// A refusal shows that the host is up. One that is down says nothing about its RDMA.
		if isSilence(reason) && winsock.Is(tcpErr, syscall.ECONNREFUSED) {
			failures.remember(key, reason)
		}
		defer time.AfterFunc(lastChance, stopRDMA).Stop()
		if <-done; rdmaErr == nil {
			failures.forgetHost(key)
			return d.open(pending, t), nil
		}
		return Conn{}, tcpErr
	}
	go func() {
		if <-done; rdmaErr == nil {
			pending.Drop()
		}
	}()
	failures.remember(key, reason)
	d.noteFallback(t, reason)
	return tcp, nil
}

// familyDelayWithin lets both of a name's families start within RDMA's head start.
func familyDelayWithin(headStart time.Duration) time.Duration { return min(fallbackDelay, headStart/2) }

// recheck finds out whether a silent host now answers over RDMA, soon enough for a dial
// to use it. It never opens the connection, so the listener's Accept does not see it.
func (d *Dialer) recheck(t target, key peerKey, headStart time.Duration) {
	defer failures.endRecheck()
	dialer := *d
	if local, ok := d.LocalAddr.(*net.TCPAddr); ok && local != nil {
		dialer.LocalAddr = &net.TCPAddr{IP: local.IP, Zone: local.Zone} // the port is the application's
	}
	ctx, cancel := context.WithTimeout(context.Background(), headStart+lastChance) // bounds the look-up
	defer cancel()
	var timer *time.Timer
	pending, err := dialer.dialEngine(ctx, t, familyDelayWithin(headStart), func() { timer = time.AfterFunc(headStart, cancel) })
	timer.Stop()
	if err == nil {
		pending.Drop()
	}
	if err == nil || errors.Is(err, syscall.ECONNREFUSED) {
		failures.forgetHost(key)
		d.logger().Info("the host answers over RDMA now", zap.String("host", key.host))
	}
}

func (d *Dialer) fallBack(ctx context.Context, t target, reason error) (Conn, error) {
	conn, err := d.dialTCP(ctx, t)
	if err == nil {
		d.noteFallback(t, reason)
	}
	return conn, err
}

func (d *Dialer) dialTCP(ctx context.Context, t target) (c Conn, err error) {
	if d.DialTCP != nil {
		c.Socket, err = d.DialTCP(ctx)
	} else {
		c.Socket, err = d.netDialer().DialContext(ctx, t.tcp(), t.hostport)
	}
	return c, err
}

// Fallbacks has the fields of rdmanet.Fallbacks, which describes them.
type Fallbacks struct{ Unavailable, Refused, TimedOut, Other uint64 }

var fallbacks struct{ unavailable, refused, timedOut, other atomic.Uint64 }

// ReadFallbacks returns the counts so far.
func ReadFallbacks() Fallbacks {
	return Fallbacks{fallbacks.unavailable.Load(), fallbacks.refused.Load(), fallbacks.timedOut.Load(), fallbacks.other.Load()}
}

func (d *Dialer) noteFallback(t target, reason error) {
	switch {
	case errors.Is(reason, fabric.ErrUnavailable):
		fallbacks.unavailable.Add(1)
	case errors.Is(reason, syscall.ECONNREFUSED):
		fallbacks.refused.Add(1)
	case errors.Is(reason, errRDMASlow):
		fallbacks.timedOut.Add(1)
	default:
		fallbacks.other.Add(1)
	}
	d.logger().Info("dialled TCP instead of RDMA", zap.String("address", t.hostport), zap.Error(reason))
	if d.OnFallback != nil {
		d.OnFallback(t.hostport, reason)
	}
}
