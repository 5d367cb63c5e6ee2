package policy

import (
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/rdmanet/rdmanet/cm"
	"github.com/rdmanet/rdmanet/internal/transport/fabric"
)

// This file counts and reports the dials on "auto" that have used TCP.

var fallbacks struct{ unavailable, refused, timedOut, other atomic.Uint64 }

// noteFallback reports one dial. triedRDMA says that reason is that dial's own, and not remembered.
func (d *Dialer) noteFallback(t target, reason error, triedRDMA bool) {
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
	level := zap.InfoLevel
	if d.logger().Core().Enabled(zap.WarnLevel) && !warned.has(t) && hasWorkingCard(reason, triedRDMA) {
		level = warned.add(t)
	}
	d.logger().Log(level, "dialled TCP instead of RDMA", zap.String("address", t.hostport), zap.Error(reason))
	if d.OnFallback != nil {
		d.OnFallback(t.hostport, reason)
	}
}

// hasWorkingCard reports whether a fallback is a surprise. Looking at the host's devices is
// slow, so only a dial that has tried RDMA does that.
func hasWorkingCard(reason error, triedRDMA bool) bool {
	return !errors.Is(reason, fabric.ErrUnavailable) || triedRDMA && cm.Available() == nil
}

// A warnedPeers holds the addresses that the log has warned of, up to maxRemembered.
type warnedPeers struct {
	mu        sync.Mutex // guards addresses
	addresses map[string]struct{}
}

var warned = warnedPeers{addresses: map[string]struct{}{}}

func (w *warnedPeers) has(t target) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	_, known := w.addresses[strings.ToLower(t.hostport)]
	return known
}

// add returns the level at which to log a fallback to t.
func (w *warnedPeers) add(t target) zapcore.Level {
	w.mu.Lock()
	defer w.mu.Unlock()
	address := strings.ToLower(t.hostport)
	if _, known := w.addresses[address]; known {
		return zap.InfoLevel
	}
	putWithin(w.addresses, address, struct{}{})
	return zap.WarnLevel
}
