package rdmanet

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"os"
	"sync"
	"syscall"
	"time"

	"go.uber.org/zap"

	"github.com/rdmanet/rdmanet/internal/stream"
)

// headStart is how long RDMA has a dial to itself before TCP starts too. Only
// tests change it.
var headStart = 300 * time.Millisecond

const (
	// lastChance is how much longer RDMA has once TCP has failed.
	lastChance = 3 * time.Second

	// A peer that RDMA did not reach is dialled over TCP alone for forgetAfter.
	forgetAfter   = 5 * time.Second
	maxRemembered = 4096
)

var (
	errNoRDMAAddress = fmt.Errorf("%w: Dialer.RDMAAddress gave no address for the peer", ErrUnavailable)
	errRDMASlow      = fmt.Errorf("RDMA had not connected after %v: %w", headStart, os.ErrDeadlineExceeded)
)

// dialAuto dials RDMA, and then TCP if it must.
func (d *Dialer) dialAuto(ctx context.Context, t target) (net.Conn, error) {
	key := peerKey{t, d.RDMAAddress != nil, fmt.Sprint(d.LocalAddr)}
	if reason := failures.recall(key); reason != nil {
		return d.fallBack(ctx, t, reason)
	}

	// Once TCP has started, it wins if it connects: cancelling it could leave
	// the listener a connection that no Dial returned. The listener sees nothing
	// of an RDMA connection that is dropped.
	rdmaCtx, stopRDMA := context.WithCancel(ctx)
	defer stopRDMA()
	tcpCtx, stopTCP := context.WithCancel(ctx)
	defer stopTCP()
	var pending stream.Pending
	var rdmaErr error
	done := make(chan struct{}) // closed once those two are set
	resolved := make(chan struct{})
	dialer, headStart := *d, headStart
	familyDelay := min(fallbackDelay, headStart/2) // so that both families come before TCP
	go func() {
		defer close(done)
		if pending, rdmaErr = dialer.dialEngine(rdmaCtx, t, familyDelay, func() { close(resolved) }); rdmaErr == nil {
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
			return newConn(pending.Open(), t), nil
		}
	case <-time.After(headStart):
		reason = errRDMASlow
	}
	tcp, tcpErr := d.netDialer().DialContext(tcpCtx, t.tcp(), t.hostport)
	if tcpErr != nil {
		defer time.AfterFunc(lastChance, stopRDMA).Stop()
		if <-done; rdmaErr == nil {
			return newConn(pending.Open(), t), nil
		}
		return nil, tcpErr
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

func (d *Dialer) fallBack(ctx context.Context, t target, reason error) (net.Conn, error) {
	conn, err := d.netDialer().DialContext(ctx, t.tcp(), t.hostport)
	if err == nil {
		d.noteFallback(t, reason)
	}
	return conn, err
}

func (d *Dialer) noteFallback(t target, reason error) {
	switch {
	case errors.Is(reason, ErrUnavailable):
		fallbacks.unavailable.Add(1)
	case errors.Is(reason, syscall.ECONNREFUSED):
		fallbacks.refused.Add(1)
	case errors.Is(reason, errRDMASlow):
		fallbacks.timedOut.Add(1)
	default:
		fallbacks.other.Add(1)
	}
	d.logger().Debug("dialled TCP instead of RDMA", zap.String("address", t.hostport), zap.Error(reason))
	if d.OnFallback != nil {
		d.OnFallback(t.hostport, reason)
	}
}

// A peerKey is what makes two dials alike.
type peerKey struct {
	target
	mapped bool
	local  string
}

// failures remembers the peers that lately answered on TCP but not on RDMA.
var failures = failureCache{entries: map[peerKey]failure{}}

type failureCache struct {
	mu      sync.Mutex // guards entries
	entries map[peerKey]failure
}

type failure struct {
	reason error
	at     time.Time
}

func (f failure) stale() bool { return time.Since(f.at) >= forgetAfter }

func (c *failureCache) recall(key peerKey) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if f, ok := c.entries[key]; ok && !f.stale() {
		return f.reason
	}
	return nil
}

func (c *failureCache) remember(key peerKey, reason error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.entries) == maxRemembered {
		maps.DeleteFunc(c.entries, func(_ peerKey, f failure) bool { return f.stale() })
	}
	if len(c.entries) < maxRemembered {
		c.entries[key] = failure{reason, time.Now()}
	}
}
