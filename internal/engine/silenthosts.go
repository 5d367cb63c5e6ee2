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
	mu      sync.Mutex // guards foundAt; taken after a connection's
	foundAt map[netip.Addr]time.Duration
}

// add notes that host has stopped answering.
func (s *silentHosts) add(host netip.Addr, now time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	maps.DeleteFunc(s.foundAt, func(_ netip.Addr, at time.Duration) bool { return now-at > silenceLasts })
	if s.foundAt == nil {
		s.foundAt = map[netip.Addr]time.Duration{}
	}
	s.foundAt[host] = now
}

// forget notes that host has confirmed a delivery.
func (s *silentHosts) forget(host netip.Addr) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.foundAt, host)
}

// silentSince reports whether host was found silent after lastHeard.
func (s *silentHosts) silentSince(host netip.Addr, lastHeard, now time.Duration) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	at, ok := s.foundAt[host]
	return ok && lastHeard < at && now-at <= silenceLasts
}
