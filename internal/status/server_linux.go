package status

import (
	"fmt"
	"math/rand/v2"
	"net"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rdmanet/rdmanet/internal/engine"
	"github.com/rdmanet/rdmanet/internal/os/sockets"
)

const (
	// linger keeps the socket open between connections that come one at a time. It is
	// shorter than the usual checks for leaked goroutines wait.
	linger = 50 * time.Millisecond

	// After a failure to open the socket, the wait for the next try doubles between these.
	firstRetry = 100 * time.Millisecond
	lastRetry  = time.Minute
)

// A Server answers while it is held. Otherwise it has no socket, goroutine or timer. Its
// methods are safe for concurrent use.
type Server struct {
	Status  func() engine.Status
	Metrics func() Metrics // may be nil

	mu       sync.Mutex // guards the rest
	holds    int
	listener *net.UnixListener // nil while there is no socket
	timer    *time.Timer       // calls update, to close the socket or to try again
	retry    time.Duration     // the wait after the last failure to open; zero if there was none
}

// Hold keeps s answering until the matching Release. If the socket cannot be opened now,
// that is tried again in the background.
func (s *Server) Hold() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.holds++
	if s.listener == nil && s.retry == 0 {
		s.open()
	}
}

// Release ends one Hold.
func (s *Server) Release() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.holds--
	if s.holds == 0 {
		s.updateAfter(linger)
	}
}

func (s *Server) updateAfter(d time.Duration) {
	if s.timer == nil {
		s.timer = time.AfterFunc(d, s.update)
	} else {
		s.timer.Reset(d)
	}
}

// update opens the socket if s is held, and closes it if not.
func (s *Server) update() {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.holds == 0:
		s.close()
	case s.listener == nil:
		s.open()
	}
}

func (s *Server) open() {
	// A PID would not do for a name. Processes in different PID namespaces can have the
	// same one, and a program that rdmago has built can have two copies of the library.
	name := fmt.Sprintf("%s%016x", namePrefix, rand.Uint64())
	l, err := net.ListenUnix("unix", &net.UnixAddr{Name: name})
	if err != nil {
		s.retry = min(max(2*s.retry, firstRetry), lastRetry)
		s.updateAfter(s.retry)
		return
	}
	s.listener, s.retry = l, 0
	go s.serve(l)
}

func (s *Server) close() {
	if s.listener != nil {
		// A forked child has a copy of the descriptor, and would never answer. After a
		// shutdown the socket refuses connections, whoever else holds it.
		_ = sockets.Control(s.listener, func(fd int) error { return unix.Shutdown(fd, unix.SHUT_RDWR) })
		_ = s.listener.Close() // nobody is there to tell of a failure
	}
	s.listener, s.retry = nil, 0
}
