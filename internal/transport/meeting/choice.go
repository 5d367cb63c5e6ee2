package meeting

import (
	"cmp"
	"maps"
	"math/rand/v2"
	"net/netip"
	"slices"
	"sync"
	"time"
)

// This file chooses which two addresses a connection joins.

const (
	// failureLasts is how long a path that carried nothing for a dial comes after all others.
	failureLasts = 5 * time.Minute

	// A path stalls if a link on it times out, or a redial does. That says little, since every
	// path does so in an outage. It only makes the next redials take the other paths in turn.
	stallLasts = 5 * time.Second
)

// A path is an address of this host and one of the peer's.
type path struct {
	local  ownAddress
	remote address
	host   netip.Addr // the peer, as TCP knows it
}

func (p path) String() string {
	return "this host's " + p.local.String() + " and the peer's " + p.remote.String()
}

// samePorts reports whether p and other join the same two ports.
func (p path) samePorts(other path) bool {
	return p.local.port == other.local.port && p.remote.port == other.remote.port
}

// A hostPort is a port of the peer at host, or of this host if that is invalid.
type hostPort struct {
	host netip.Addr
	port
}

func (p path) ends() [2]hostPort { return [2]hostPort{{port: p.local.port}, {p.host, p.remote.port}} }

// A chooser spreads connections over ports, and avoids paths that have failed. The zero
// value is ready.
type chooser struct {
	mu        sync.Mutex // guards the rest
	load      map[hostPort]int
	failedAt  map[path]time.Time
	stalledAt map[path]time.Time
}

// paths is the process's chooser.
var paths chooser

// offer returns what a listener tells a dialer: as many of own as fit, with the
// ports that have the fewest connections first.
func (c *chooser) offer(own []ownAddress) []address {
	own = shuffledByPort(own)
	// If some must be left out, every port's first addresses stay.
	turn := map[address]int{}
	count := map[port]int{}
	slices.SortStableFunc(own, func(a, b ownAddress) int { return cmp.Compare(a.reach(), b.reach()) })
	for _, a := range own {
		turn[a.address] = count[a.port]
		count[a.port]++
	}
	slices.SortStableFunc(own, func(a, b ownAddress) int { return turn[a.address] - turn[b.address] })
	addrs := addressesOf(own[:min(len(own), maxAddresses)])

	c.mu.Lock()
	defer c.mu.Unlock()
	slices.SortStableFunc(addrs, func(a, b address) int { return c.load[hostPort{port: a.port}] - c.load[hostPort{port: b.port}] })
	return addrs
}

// shuffledByPort returns a copy of own that starts at a random port, so that processes
// with one connection each do not all take the first.
func shuffledByPort(own []ownAddress) []ownAddress {
	order := map[port]int{}
	for _, a := range own {
		order[a.port] = rand.Int()
	}
	return slices.SortedStableFunc(slices.Values(own), func(a, b ownAddress) int { return cmp.Compare(order[a.port], order[b.port]) })
}

// possiblePaths returns the pairs of addresses that could carry a message, in the order of theirs.
func possiblePaths(own []ownAddress, theirs []address, host netip.Addr) (all []path) {
	own = shuffledByPort(own)
	for _, remote := range theirs {
		for _, local := range own {
			if local.canTalkTo(remote) {
				all = append(all, path{local, remote, host})
			}
		}
	}
	return all
}

// take returns the first of the best candidates, and counts a connection on it. A connection with
// remote memory is not spread like the others, since atomics need all peers to use one card.
func (c *chooser) take(candidates []path, remoteMemory bool) path {
	byName := func(a, b port) int {
		if !remoteMemory {
			return 0
		}
		return cmp.Compare(a.device, b.device)
	}
	// Hosts with several cards are usually wired alike, with a switch for each position.
	namesakes := map[port]bool{}
	for _, p := range candidates {
		if p.local.port == p.remote.port {
			namesakes[p.local.port] = true
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	load := func(p path) int { return c.load[p.ends()[0]] + c.load[p.ends()[1]] }
	best := slices.MinFunc(candidates, func(a, b path) int {
		prefer := func(has func(path) bool) int { return cmp.Compare(rank(has(a)), rank(has(b))) }
		aPorts, aPath := c.lastStalls(a)
		bPorts, bPath := c.lastStalls(b)
		return cmp.Or(
			aPorts.Compare(bPorts),
			prefer(func(p path) bool { return time.Since(c.failedAt[p]) > failureLasts }),
			aPath.Compare(bPath),
			cmp.Compare(a.remote.reach(), b.remote.reach()),
			prefer(func(p path) bool { return p.local.sameAs(p.remote) }), // a dial to this host
			cmp.Compare(b.megabits(), a.megabits()),
			prefer(func(p path) bool { return p.local.inSubnet(p.remote) }),
			byName(a.remote.port, b.remote.port),
			byName(a.local.port, b.local.port),
			prefer(func(p path) bool { return len(namesakes) > 1 && p.local.port == p.remote.port }),
			cmp.Compare(a.local.pkeyIndex, b.local.pkeyIndex),
			cmp.Compare(load(a), load(b)),
			prefer(func(p path) bool { return p.remote.ip().Is4() }),
		)
	})
	c.countLocked(best, 1)
	return best
}

// lastStalls returns when a path between the ports of p last stalled, and when p itself did. A
// time that is long ago is zero. The lock is held.
func (c *chooser) lastStalls(p path) (ofPorts, ofPath time.Time) {
	for other, at := range c.stalledAt {
		if other.ends() != p.ends() || time.Since(at) > stallLasts {
			continue
		}
		if at.After(ofPorts) {
			ofPorts = at
		}
		if other == p {
			ofPath = at
		}
	}
	return ofPorts, ofPath
}

func rank(preferred bool) int {
	if preferred {
		return 0
	}
	return 1
}

func (p path) megabits() uint32 { return min(p.local.megabits, p.remote.megabits) }

// count adds n to the connections on p.
func (c *chooser) count(p path, n int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.countLocked(p, n)
}

func (c *chooser) countLocked(p path, n int) {
	if c.load == nil {
		c.load = map[hostPort]int{}
	}
	for _, end := range p.ends() {
		if c.load[end] += n; c.load[end] == 0 {
			delete(c.load, end)
		}
	}
}

// noteFailure makes p the last choice for a while.
func (c *chooser) noteFailure(p path) { c.note(&c.failedAt, p, failureLasts) }

func (c *chooser) noteStall(p path) { c.note(&c.stalledAt, p, stallLasts) }

func (c *chooser) note(times *map[path]time.Time, p path, lasts time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	maps.DeleteFunc(*times, func(_ path, at time.Time) bool { return time.Since(at) > lasts })
	if *times == nil {
		*times = map[path]time.Time{}
	}
	(*times)[p] = time.Now()
}

// noteSuccess undoes noteFailure, and noteStall for all paths between the same ports.
func (c *chooser) noteSuccess(p path) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.failedAt, p)
	maps.DeleteFunc(c.stalledAt, func(other path, _ time.Time) bool { return other.ends() == p.ends() })
}
