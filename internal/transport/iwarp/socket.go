package iwarp

import (
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"time"
)

// A socket is a TCP connection whose waiting is apart from its reading and
// writing, so that no wait keeps hold of the caller's memory.
type socket interface {
	// read and write move what they can at once, which may be nothing. The
	// caller serialises them, and calls neither during nor after close. With
	// record, the one piece is to start a TCP segment and end one.
	read(pieces [][]byte) (int, error)
	write(pieces [][]byte, record bool) (int, error)

	// allSent reports whether TCP has transmitted what write has moved, or cannot tell. A result of
	// false counts as a write that moved nothing.
	allSent() bool

	// awaitRead and awaitWrite call step until it returns true. It returns false
	// only after a read or write that moved nothing, and they then wait until
	// another may. They may fail once the connection has ended.
	// step has the shape that syscall.RawConn wants, and ignores its argument.
	awaitRead(step func(uintptr) bool) error
	awaitWrite(step func(uintptr) bool) error

	// interrupt ends the wait of awaitRead, now or to come.
	interrupt()

	// segmentSize is TCP's maximum segment size.
	segmentSize() int

	// close may be called more than once.
	close()
}

const (
	// commonSegment fits an Ethernet frame, with IPv6 and TCP timestamps.
	commonSegment = 1428

	stagedIn  = 16 << 10
	stagedOut = 256 << 10

	// stagedLinger is how long one direction of a stagedSocket outlives the other.
	stagedLinger = time.Second
)

// A sendFunc gives the kernel as much as it takes at once, which may be nothing.
type sendFunc func(pieces [][]byte) (int, error)

// A stagedSocket makes a socket of blocking calls. The price is a copy of all that it
// reads, and of what it writes while the kernel's buffer is full.
type stagedSocket struct {
	conn    net.Conn
	send    sendFunc       // called under mu, and not while flushing
	inArray [stagedIn]byte // awaitRead's while in is empty

	mu       sync.Mutex // guards the rest
	changed  sync.Cond  // out has been taken, or flushing has ended
	in       []byte     // read from conn, not yet by the caller
	inErr    error      // follows in
	out      []byte     // written by the caller, not yet taken by flush
	outErr   error
	flushing bool
}

func newStagedSocket(conn net.Conn, send sendFunc) *stagedSocket {
	s := &stagedSocket{conn: conn, send: send}
	s.changed.L = &s.mu
	return s
}

func (s *stagedSocket) segmentSize() int { return commonSegment }

func (s *stagedSocket) interrupt() { _ = s.conn.SetReadDeadline(longAgo) } // fails only once closed

func (s *stagedSocket) read(pieces [][]byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.in) == 0 {
		return 0, s.inErr
	}
	n := 0
	for _, p := range pieces {
		n += copy(p, s.in[n:])
	}
	s.in = s.in[n:]
	return n, nil
}

func (s *stagedSocket) awaitRead(step func(uintptr) bool) error {
	for !step(0) {
		n, err := s.conn.Read(s.inArray[:])
		s.mu.Lock()
		// A failed write takes the socket's error and leaves EOF, or ends the wait. If
		// this read took the error, the write has only EPIPE to tell.
		if s.outErr != nil && (errors.Is(err, io.EOF) || errors.Is(err, os.ErrDeadlineExceeded)) {
			err = s.outErr
		}
		s.in, s.inErr = s.inArray[:n], err
		s.mu.Unlock()
	}
	return nil
}

// write never fails. After a failure it takes nothing more, and read reports the
// failure behind the bytes that had arrived.
//
// It stages only what the kernel has no room for, since staged bytes are lost if the
// process exits. They could be the answer that the peer's Close is waiting for.
func (s *stagedSocket) write(pieces [][]byte, _ bool) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	before := len(s.out)
	if before >= stagedOut || s.outErr != nil {
		return 0, nil
	}
	if !s.flushing {
		n, err := s.send(pieces)
		if s.noteWrite(err); n > 0 || err != nil {
			return n, nil
		}
	}
	for _, p := range pieces {
		s.out = append(s.out, p...)
	}
	if !s.flushing {
		s.flushing = true
		go s.flush()
	}
	return len(s.out) - before, nil
}

// noteWrite records the outcome of a write to the kernel. s.mu is held.
func (s *stagedSocket) noteWrite(err error) {
	if s.outErr = err; err != nil {
		_ = s.conn.SetReadDeadline(time.Now().Add(stagedLinger)) // fails only once closed
	}
}

func (s *stagedSocket) flush() {
	s.mu.Lock()
	defer s.mu.Unlock()
	var taken []byte
	for len(s.out) > 0 && s.outErr == nil {
		taken, s.out = s.out, taken[:0]
		s.changed.Broadcast()
		s.mu.Unlock()
		_, err := s.conn.Write(taken)
		s.mu.Lock()
		s.noteWrite(err)
	}
	s.out, s.flushing = nil, false
	if cap(taken) <= stagedIn { // small enough for an idle connection to keep
		s.out = taken[:0]
	}
	s.changed.Broadcast()
}

func (s *stagedSocket) awaitWrite(step func(uintptr) bool) error {
	for !step(0) {
		s.mu.Lock()
		for len(s.out) >= stagedOut && s.outErr == nil {
			s.changed.Wait()
		}
		err := s.outErr
		s.mu.Unlock()
		if err != nil {
			return err
		}
	}
	return nil
}

// close first gives the bytes that write has taken a moment to reach the kernel.
func (s *stagedSocket) close() {
	_ = s.conn.SetWriteDeadline(time.Now().Add(stagedLinger)) // fails only once closed
	s.mu.Lock()
	for s.flushing {
		s.changed.Wait()
	}
	s.mu.Unlock()
	s.conn.Close()
}

func (*stagedSocket) allSent() bool { return true }
