//go:build floor

package floor

import (
	"net"
	"os"
	"sync"
	"syscall"
	"time"
)

// A conn is one connection. The poller appends to its buffer, and Read takes from it.
type conn struct {
	index int // in the tables of connections

	mu      sync.Mutex // guards the fields below
	changed sync.Cond
	unread  []byte
	expired bool // the read deadline has passed
}

func newConn(index int) *conn {
	c := &conn{index: index}
	c.changed.L = &c.mu
	return c
}

func (c *conn) deliver(p []byte) {
	c.mu.Lock()
	c.unread = append(c.unread, p...)
	c.mu.Unlock()
	c.changed.Signal()
}

func (c *conn) Read(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for len(c.unread) == 0 {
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
	send(c.index, p)
	return len(p), nil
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
func (*conn) Close() error                     { return nil }
func (*conn) LocalAddr() net.Addr              { return &net.TCPAddr{} }
func (*conn) RemoteAddr() net.Addr             { return &net.TCPAddr{} }
