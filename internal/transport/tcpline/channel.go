package tcpline

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"slices"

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

// A Channel is a byte stream on a line. It is a net.Conn whose Write never waits.
type Channel struct {
	net.Conn          // the end of a pipe that is read
	input    net.Conn // its other end, which the line writes to
	line     *Line
	id       uint32
}

// addChannel is called with the lock.
func (l *Line) addChannel(id uint32) *Channel {
	c := &Channel{line: l, id: id}
	c.Conn, c.input = net.Pipe()
	l.channels[id] = c
	if l.err != nil {
		c.endInput()
	}
	return c
}

func (c *Channel) endInput() { _ = c.input.Close() } // a pipe's never fails

// isOpen is called with the line's lock.
func (c *Channel) isOpen() bool { return c.line.channels[c.id] == c }

// Read returns io.EOF once the peer has closed the channel or the line.
func (c *Channel) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if errors.Is(err, io.EOF) {
		c.line.mu.Lock()
		defer c.line.mu.Unlock()
		if !errors.Is(c.line.err, ErrHangUp) {
			err = cmp.Or(c.line.err, err)
		}
	}
	return n, err
}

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

// Flush waits until the kernel has all that has been written.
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
	l.changed.Broadcast()
	if l.owner == nil {
		l.close()
	} else {
		l.send(kindClose, 0, c.id, nil)
	}
	return c.Conn.Close()
}

// Socket returns the line's TCP connection, for its options.
func (c *Channel) Socket() *net.TCPConn { return c.line.conn }

// LocalAddr returns that of the line.
func (c *Channel) LocalAddr() net.Addr { return c.line.conn.LocalAddr() }

// RemoteAddr returns that of the line.
func (c *Channel) RemoteAddr() net.Addr { return c.line.conn.RemoteAddr() }
