package proof

import (
	"context"
	"net"
	"sync"
)

// A Spare ties a dial that can use TCP to its proofs. If the dial gives up on RDMA, it takes
// over the TCP connection of a proof on which nothing has been written. The server has
// accepted that connection, so if the dial made another, the server would see two.
//
// The methods that the engine calls take a nil *Spare for a dial that cannot use TCP.
type Spare struct {
	dial context.Context // ends when the dial has returned

	mu       sync.Mutex // guards the rest
	answered bool
	leaders  []*Spare
	stops    []func() // one for each proof, since a name may have several addresses
	taken    bool
	conn     *net.TCPConn
}

// NewSpare returns the Spare of a dial that ends ctx when it returns.
func NewSpare(ctx context.Context) *Spare { return &Spare{dial: ctx} }

// change runs f under the lock, unless s is nil.
func (s *Spare) change(f func()) {
	if s != nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		f()
	}
}

// NoteAnswer notes that the listener has answered over RDMA, and that only a proof is missing.
func (s *Spare) NoteAnswer() { s.change(func() { s.answered = true }) }

// Follow notes that the dial waits for the trunk that another dial is making.
func (s *Spare) Follow(leader *Spare) { s.change(func() { s.leaders = append(s.leaders, leader) }) }

// Answered reports whether NoteAnswer has been called for this dial, or for one that it has followed.
func (s *Spare) Answered() (answered bool) {
	var leaders []*Spare
	s.change(func() { answered, leaders = s.answered, s.leaders })
	for _, leader := range leaders {
		leader.change(func() { answered = answered || leader.answered })
	}
	return answered
}

// Begin reports whether a proof may start. Take calls stop, which returns once that proof has ended.
func (s *Spare) Begin(stop func()) (ok bool) {
	ok = true
	s.change(func() { ok, s.stops = !s.taken, append(s.stops, stop) })
	return ok
}

// Leave takes the untouched connection of a proof that has failed. It is closed unless Take gets it.
func (s *Spare) Leave(conn *net.TCPConn) {
	kept := false
	s.change(func() {
		if kept = s.conn == nil; kept {
			s.conn = conn
		}
	})
	if !kept {
		_ = conn.Close()
		return
	}
	context.AfterFunc(s.dial, func() {
		if conn := s.takeConn(); conn != nil {
			_ = conn.Close()
		}
	})
}

func (s *Spare) takeConn() (conn *net.TCPConn) {
	s.change(func() { conn, s.conn = s.conn, nil })
	return conn
}

// Take ends the dial's proofs, and lets no other start. It returns the connection of one as
// an ordinary connection, or nil if there is none.
func (s *Spare) Take() *net.TCPConn {
	var stops []func()
	s.change(func() { s.taken, stops = true, s.stops })
	for _, stop := range stops {
		stop()
	}
	conn := s.takeConn()
	if conn != nil {
		_ = conn.SetLinger(-1) // it undoes Connect's, and fails only for a closed socket
	}
	return conn
}
