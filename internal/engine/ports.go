package engine

import (
	"math/rand/v2"
	"net/netip"
	"sync"
)

// A stream has no port of its own, so the listener gives it one. No two connections that
// a process has accepted and not closed then show the same pair of addresses.
const (
	firstPort = 1024
	portCount = 1<<16 - firstPort

	// Linux's TCP takes its source ports from 32768 up by default. The ports below that
	// are used first, since a dialer need not reserve them.
	lowPortCount = 32768 - firstPort
)

// A portTable holds the source ports that are in use. The zero value is empty.
type portTable struct {
	mu   sync.Mutex // guards sets and its values; taken after a runner's
	sets map[portKey]*portSet
}

type portKey struct {
	listener netip.AddrPort
	dialer   netip.Addr
}

// A portSet is the ports of one host's connections to one address.
type portSet struct {
	key    portKey
	used   map[uint16]struct{}
	last   int // the search for a free one starts behind it, so that a port is not soon used again
	trunks int
}

// join returns the set for a new trunk, which later calls leave.
func (t *portTable) join(key portKey) *portSet {
	t.mu.Lock()
	defer t.mu.Unlock()
	set := t.sets[key]
	if set == nil {
		if t.sets == nil {
			t.sets = map[portKey]*portSet{}
		}
		set = &portSet{key: key, used: map[uint16]struct{}{}, last: rand.IntN(lowPortCount)}
		t.sets[key] = set
	}
	set.trunks++
	return set
}

func (t *portTable) leave(set *portSet) {
	t.mu.Lock()
	defer t.mu.Unlock()
	set.trunks--
	t.dropIfUnused(set)
}

// take returns wanted if that is free, or else another port, or zero if there is none.
func (t *portTable) take(set *portSet, wanted uint16) uint16 {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(set.used) >= portCount {
		return 0
	}
	count := portCount
	if len(set.used) < lowPortCount*3/4 {
		count = lowPortCount
	}
	for {
		if _, used := set.used[wanted]; !used && wanted != 0 {
			set.used[wanted] = struct{}{}
			return wanted
		}
		set.last = (set.last + 1) % count
		wanted = uint16(firstPort + set.last)
	}
}

func (t *portTable) put(set *portSet, port uint16) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(set.used, port)
	t.dropIfUnused(set)
}

func (t *portTable) dropIfUnused(set *portSet) {
	if set.trunks == 0 && len(set.used) == 0 {
		delete(t.sets, set.key)
	}
}
