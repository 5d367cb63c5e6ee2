package tcpline

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"os"
	"slices"
	"time"

	"github.com/rdmanet/rdmanet/internal/deadline"
	"github.com/rdmanet/rdmanet/internal/transport/fabric"
)

// A Transport can make its endpoints on a channel, in place of a TCP connection of their own.
// Each method takes over the channel, even if it fails.
type Transport interface {
	// DialOn is Dial of [fabric.Transport].
	DialOn(ctx context.Context, c *Channel, opts fabric.Options) (fabric.Endpoint, error)

	// RequestOn waits for the dialer's request, and returns nil if none comes.
	RequestOn(ctx context.Context, c *Channel, opts fabric.Options) fabric.Request
}

// maxUnread is how many unread bytes make a channel hold up its line. No meeting has that many.
const maxUnread = 64 << 10

// A Channel is a byte stream on a line. It is a net.Conn whose Write never waits. The line's
// lock guards it.
type Channel struct {
	line *Line
	id   uint32

	unread   bytes.Buffer
	atEOF    bool // the peer has closed it
	deadline *deadline.Deadline
}

// addChannel is called with the lock.
func (l *Line) addChannel(id uint32) *Channel {
	c := &Channel{line: l, id: id, deadline: deadline.New(&l.mu, l.changed.Broadcast)}
	l.channels[id] = c
	return c
}

// isOpen is called with the line's lock.
func (c *Channel) isOpen() bool { return c.line.channels[c.id] == c }

// receive takes bytes that have arrived, once there is space. A closed channel drops them.
func (c *Channel) receive(p []byte) {
	l := c.line
	l.mu.Lock()
	defer l.mu.Unlock()
	for c.unread.Len() >= maxUnread && c.isOpen() && !l.closed {
		l.changed.Wait()
	}
	if c.isOpen() && !l.closed {
		c.unread.Write(p)
		l.changed.Broadcast()
	}
}

// Read returns io.EOF once the peer has closed the channel or the line. It returns bytes
// that have arrived even after its deadline.
func (c *Channel) Read(p []byte) (int, error) {
	l := c.line
	l.mu.Lock()
	defer l.mu.Unlock()
	for {
		switch {
		case !c.isOpen():
			return 0, net.ErrClosed
		case c.unread.Len() > 0:
			l.changed.Broadcast()
			return c.unread.Read(p)
		case c.atEOF || errors.Is(l.err, ErrHangUp):
			return 0, io.EOF
		case l.err != nil:
			return 0, l.err
		case c.deadline.Passed():
			return 0, os.ErrDeadlineExceeded
		}
		l.changed.Wait()
	}
}

// SetReadDeadline is net.Conn's.
func (c *Channel) SetReadDeadline(t time.Time) error {
	c.line.mu.Lock()
	defer c.line.mu.Unlock()
	if !c.isOpen() {
		return net.ErrClosed
	}
	c.deadline.Set(t)
	return nil
}

// SetDeadline is SetReadDeadline.
func (c *Channel) SetDeadline(t time.Time) error { return c.SetReadDeadline(t) }

// SetWriteDeadline does nothing.
func (c *Channel) SetWriteDeadline(time.Time) error { return nil }

// Write queues a copy of p. If the line has failed, Read and Flush say so.
func (c *Channel) Write(p []byte) (int, error) {
	c.line.mu.Lock()
	defer c.line.mu.Unlock()
	if !c.isOpen() {
		return 0, net.ErrClosed
	}
	for body := range slices.Chunk(p, maxBody) {
		c.line.send(kindData, 0, c.id, body)
	}
	return len(p), nil
}

// Flush waits until TCP has transmitted all that has been written.
func (c *Channel) Flush() error {
	l := c.line
	l.mu.Lock()
	defer l.mu.Unlock()
	for queued := l.queued; l.written < queued && l.err == nil && c.isOpen(); {
		l.changed.Wait()
	}
	if l.closed || !c.isOpen() {
		return cmp.Or(l.err, net.ErrClosed)
	}
	return nil
}

// Close ends the channel behind all that has been written. A line without an owner ends with it.
func (c *Channel) Close() error {
	l := c.line
	l.mu.Lock()
	defer l.mu.Unlock()
	if !c.isOpen() {
		return net.ErrClosed
	}
	delete(l.channels, c.id)
	c.deadline.Stop()
	l.changed.Broadcast()
	if l.owner == nil {
		l.close()
	} else {
		l.send(kindClose, 0, c.id, nil)
	}
	return nil
}

// Socket returns the line's TCP connection, for its options.
func (c *Channel) Socket() *net.TCPConn { return c.line.conn }

// LocalAddr returns that of the line.
func (c *Channel) LocalAddr() net.Addr { return c.line.conn.LocalAddr() }

// RemoteAddr returns that of the line.
func (c *Channel) RemoteAddr() net.Addr { return c.line.conn.RemoteAddr() }
