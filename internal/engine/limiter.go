package engine

import (
	"net/netip"
	"sync"
)

// A semaphore bounds how many calls run at once.
type semaphore chan struct{}

func (s semaphore) do(f func()) {
	s <- struct{}{}
	defer func() { <-s }()
	f()
}

// maxReleasesPerHost is how many links to one host are torn down at once. Each
// takes a thread while the driver works.
const maxReleasesPerHost = 4

// A hostLimiter is a semaphore for each peer's host. An iWARP card can take a
// minute to tear down a link to a dead host, and that must not hold up
// links to the others.
type hostLimiter struct {
	most int // calls for one host at once

	mu    sync.Mutex // guards hosts, and the counts in it
	hosts map[netip.Addr]*hostCalls
}

type hostCalls struct {
	running semaphore
	count   int // running or waiting
}

func (l *hostLimiter) do(host netip.Addr, f func()) {
	l.mu.Lock()
	calls := l.hosts[host]
	if calls == nil {
		if l.hosts == nil {
			l.hosts = map[netip.Addr]*hostCalls{}
		}
		calls = &hostCalls{running: make(semaphore, l.most)}
		l.hosts[host] = calls
	}
	calls.count++
	l.mu.Unlock()

	calls.running.do(f)

	l.mu.Lock()
	defer l.mu.Unlock()
	if calls.count--; calls.count == 0 {
		delete(l.hosts, host)
	}
}
