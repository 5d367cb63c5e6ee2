package engine

import (
	"maps"
	"sync"
	"time"
)

// recentMemory is how long a recent remembers.
const recentMemory = 30 * time.Second

// A recent remembers when something was last noted of each host or port. The zero value is ready.
type recent[K comparable] struct {
	mu      sync.Mutex // guards notedAt; taken after a runner's
	notedAt map[K]time.Time
}

func (r *recent[K]) add(key K) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if _, known := r.notedAt[key]; !known {
		maps.DeleteFunc(r.notedAt, func(_ K, at time.Time) bool { return time.Since(at) > recentMemory })
	}
	if r.notedAt == nil {
		r.notedAt = map[K]time.Time{}
	}
	r.notedAt[key] = time.Now()
}

func (r *recent[K]) forget(key K) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.notedAt, key)
}

// notedWithin reports whether key has been added within the last d.
func (r *recent[K]) notedWithin(key K, d time.Duration) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	at, ok := r.notedAt[key]
	return ok && time.Since(at) < min(d, recentMemory)
}
