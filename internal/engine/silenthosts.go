package engine

import (
	"maps"
	"net/netip"
	"sync"
	"time"
)

// silenceLasts is how long a Close that timed out spares others the wait.
const silenceLasts = 30 * time.Second

// silentHosts remembers the hosts that a Close has given up on, so that a server
// with many connections to a dead one does not wait for each. The zero value is
// ready.
type silentHosts struct {
	mu      sync.Mutex // guards foundAt; taken after a runner's
	foundAt map[netip.Addr]time.Time
}

// add notes that host has stopped answering.
func (s *silentHosts) add(host netip.Addr) {
	s.mu.Lock()
	defer s.mu.Unlock()
	maps.DeleteFunc(s.foundAt, func(_ netip.Addr, at time.Time) bool { return time.Since(at) > silenceLasts })
	if s.foundAt == nil {
		s.foundAt = map[netip.Addr]time.Time{}
	}
	s.foundAt[host] = time.Now()
}

// forget notes that host has confirmed a delivery.
func (s *silentHosts) forget(host netip.Addr) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.foundAt, host)
}

// silentFor reports whether host has been found silent within the last d.
func (s *silentHosts) silentFor(host netip.Addr, d time.Duration) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	at, ok := s.foundAt[host]
	return ok && time.Since(at) < min(d, silenceLasts)
}
