//go:build floor

package floor

import (
	"io"
	"net"
	"os"
	"sync"
	"syscall"
	"time"
)

// A state is how far a connection has got.
type state int

const (
	dialing state = iota
	established
	closedByPeer
)

// A conn is one connection. The poller appends to its buffer, and Read takes from it.
type conn struct {
	number uint32 // the dialer chooses it, and each message carries it

	mu      sync.Mutex // guards the fields below
	changed sync.Cond
	state   state
	unread  []byte
	expired bool // the read deadline has passed
}

func newConn(number uint32, s state) *conn {
	c := &conn{number: number, state: s}
	c.changed.L = &c.mu
	return c
}

func (c *conn) deliver(k kind, p []byte) {
	c.mu.Lock()
	switch k {
	case kindAccept:
		c.state = established
	case kindClose:
		c.state = closedByPeer
	default:
		c.unread = append(c.unread, p...)
	}
	c.mu.Unlock()
	c.changed.Signal()
}

func (c *conn) awaitAccept() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.state == dialing {
		c.changed.Wait()
	}
}

func (c *conn) Read(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for len(c.unread) == 0 {
		if c.state == closedByPeer {
			return 0, io.EOF
		}
		if c.expired {
			return 0, os.ErrDeadlineExceeded
		}
		c.changed.Wait()
	}
	n := copy(p, c.unread)
	c.unread = c.unread[:copy(c.unread, c.unread[n:])]
	return n, nil
}

func (c *conn) Write(p []byte) (int, error) {
	if len(p) > MaxWrite {
		return 0, syscall.EMSGSIZE
	}
	send(c.number, kindData, p)
	return len(p), nil
}

// Close tells the peer, and does not end a Read at this end.
func (c *conn) Close() error {
	send(c.number, kindClose, nil)
	entry(c.number).CompareAndSwap(c, nil)
	return nil
}

// SetReadDeadline takes any deadline as past. net/http's server sets only such deadlines, to cancel a Read.
func (c *conn) SetReadDeadline(t time.Time) error {
	c.mu.Lock()
	c.expired = !t.IsZero()
	c.mu.Unlock()
	c.changed.Signal()
	return nil
}

func (c *conn) SetDeadline(t time.Time) error  { return c.SetReadDeadline(t) }
func (*conn) SetWriteDeadline(time.Time) error { return nil }
func (*conn) LocalAddr() net.Addr              { return &net.TCPAddr{} }
func (*conn) RemoteAddr() net.Addr             { return &net.TCPAddr{} }
