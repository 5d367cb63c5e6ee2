package engine

import (
	"maps"
	"net/netip"
	"sync"
	"time"
)

// hostMemory is how long a recentHosts remembers.
const hostMemory = 30 * time.Second

// A recentHosts remembers when something was last noted of each host. The zero value is ready.
type recentHosts struct {
	mu      sync.Mutex // guards notedAt; taken after a runner's
	notedAt map[netip.Addr]time.Time
}

func (h *recentHosts) add(host netip.Addr) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if _, known := h.notedAt[host]; !known {
		maps.DeleteFunc(h.notedAt, func(_ netip.Addr, at time.Time) bool { return time.Since(at) > hostMemory })
	}
	if h.notedAt == nil {
		h.notedAt = map[netip.Addr]time.Time{}
	}
	h.notedAt[host] = time.Now()
}

func (h *recentHosts) forget(host netip.Addr) {
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.notedAt, host)
}

// notedWithin reports whether host has been added within the last d.
func (h *recentHosts) notedWithin(host netip.Addr, d time.Duration) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	at, ok := h.notedAt[host]
	return ok && time.Since(at) < min(d, hostMemory)
}
