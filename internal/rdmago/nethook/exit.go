//go:build linux

package nethook

import (
	"maps"
	"slices"
	"sync"
	"sync/atomic"
)

// A program that was written for TCP relies on the kernel to close its connections when it
// exits, and to deliver what it has written. Over RDMA the process must do that itself.
// That takes time, in which the program's other goroutines still run. The program believes
// that it has exited, so they must neither report that their connections were closed nor
// start to use new ones. They are blocked instead.

// A connSet holds the connections that are not closed yet.
type connSet struct {
	mu      sync.Mutex // guards conns
	conns   map[*Conn]struct{}
	exiting atomic.Bool
}

var open = connSet{conns: map[*Conn]struct{}{}}

// add never returns once closeAll has begun, since that might miss c.
func (s *connSet) add(c *Conn) {
	s.mu.Lock()
	s.conns[c] = struct{}{}
	s.mu.Unlock()
	s.blockIfExiting()
}

func (s *connSet) remove(c *Conn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.conns, c)
}

func (s *connSet) blockIfExiting() {
	if s.exiting.Load() {
		select {}
	}
}

func (s *connSet) closeAll() {
	s.exiting.Store(true)
	s.mu.Lock()
	conns := slices.Collect(maps.Keys(s.conns))
	s.mu.Unlock()
	for _, c := range conns {
		go c.Close() // nobody is left to hear of a failure
	}
	for _, c := range conns {
		<-c.closed // also if the program's own Close came first
	}
}

// CloseAll closes every connection, for a process that is about to exit.
func CloseAll() { open.closeAll() }
