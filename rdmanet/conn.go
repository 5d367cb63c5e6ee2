package rdmanet

import (
	"cmp"
	"context"
	"io"
	"net"
	"runtime"
	"time"

	"github.com/rdmanet/rdmanet/internal/policy"
)

// A Conn is a connection of the "rdma", "verbs" or "soft" network. Its methods are safe
// for concurrent use, and behave as those of [*net.TCPConn] except where they
// say otherwise. Its addresses are [*net.TCPAddr], and its errors, but for
// io.EOF, are [*net.OpError].
type Conn struct {
	s       policy.Stream
	cleanup runtime.Cleanup
}

var _ interface {
	net.Conn
	io.ReaderFrom
	io.WriterTo
} = (*Conn)(nil)

// netConn gives the result of a dial or an accept the type that the application expects.
func netConn(result policy.Conn, err error) (net.Conn, error) {
	if err != nil {
		return nil, err
	}
	if !result.IsStream() {
		return result.Socket.(net.Conn), nil
	}
	c := &Conn{s: result.Stream}
	// As with a socket, a connection that nothing refers to is closed. Every
	// method uses c after its work, in wrap, which keeps c alive until then.
	c.cleanup = runtime.AddCleanup(c, policy.Stream.Abandon, c.s)
	return c, nil
}

func (c *Conn) wrap(op string, err error) error {
	if err == nil { // small enough to be inlined
		return nil
	}
	return c.wrapFailure(op, err)
}

//go:noinline
func (c *Conn) wrapFailure(op string, err error) error {
	if err == io.EOF { //nolint:errorlint // only the bare EOF is an orderly end
		return err
	}
	return policy.OpError(op, c.s.Network, c.s.LocalAddr(), c.s.RemoteAddr(), err)
}

// Read reads from the stream. io.EOF means that the peer closed and that every
// byte arrived. Any other end, such as the peer's exit without Close, is an
// error, which comes after the bytes that did arrive.
func (c *Conn) Read(p []byte) (int, error) {
	n, err := c.s.Read(p)
	return n, c.wrap("read", err)
}

// Write writes p in one piece, and needs no flush. The count is exact, after a
// timeout too. Once the peer has closed, Write fails with EPIPE. As on TCP, the
// first one may still succeed, and its bytes are dropped.
func (c *Conn) Write(p []byte) (int, error) {
	n, err := c.s.Write(p)
	return n, c.wrap("write", err)
}

// WriteBuffers is Write for the concatenation of bufs, which it leaves as they
// are. Unlike [net.Buffers.WriteTo], it packs small buffers into one message.
func (c *Conn) WriteBuffers(bufs net.Buffers) (int64, error) {
	n, err := c.s.WriteBuffers(bufs)
	return n, c.wrap("write", err)
}

// ReadFrom implements [io.ReaderFrom]. While r yields 16 KiB or more at a time, it
// reads straight into the memory that the device sends from.
func (c *Conn) ReadFrom(r io.Reader) (int64, error) {
	n, readErr, writeErr := c.s.CopyFrom(r)
	return n, cmp.Or(readErr, c.wrap("write", writeErr))
}

// WriteTo implements [io.WriterTo]. It passes messages of more than 2 KiB to w
// straight from the memory that they arrived in.
func (c *Conn) WriteTo(w io.Writer) (int64, error) {
	n, readErr, writeErr := c.s.CopyTo(w)
	return n, cmp.Or(c.wrap("read", readErr), writeErr)
}

// Close closes the connection, and interrupts blocked calls.
//
// No kernel sends on behalf of a process that has exited, so Close waits until
// the peer's memory holds all that was written, whatever the write deadline.
// After a second without progress it returns an error that matches
// [ErrUnconfirmed], and carries on in the background. It returns such an error
// too if the connection has failed before all bytes were known to have arrived.
// So nil means that the peer has every byte, or has itself closed.
func (c *Conn) Close() error {
	c.cleanup.Stop() // it would keep the stream's memory for one more collection
	return c.wrap("close", c.s.Close())
}

// CloseWrite ends the stream to the peer, which reads io.EOF after the last byte.
func (c *Conn) CloseWrite() error { return c.wrap("close", c.s.CloseWrite()) }

// CloseRead makes Read return io.EOF, and drops whatever the peer sends.
func (c *Conn) CloseRead() error { return c.wrap("close", c.s.CloseRead()) }

// Shutdown says that this end is done with both directions, waits for the
// peer's Close or Shutdown, and closes. It returns nil only if the peer had read
// all that was written. The connection is closed whatever the result; a
// concurrent Close ends the wait.
func (c *Conn) Shutdown(ctx context.Context) error { return c.wrap("shutdown", c.s.Shutdown(ctx)) }

// SetLinger sets how many seconds Close waits without progress. Zero makes
// Close reset the connection at once, and a negative value restores the default.
func (c *Conn) SetLinger(sec int) error { return c.wrap("set", c.s.SetLinger(sec)) }

// LocalAddr returns this end's address, which the caller must not modify.
func (c *Conn) LocalAddr() net.Addr { return c.s.LocalAddr() }

// RemoteAddr returns the peer's address, which the caller must not modify.
func (c *Conn) RemoteAddr() net.Addr { return c.s.RemoteAddr() }

// SetDeadline implements [net.Conn].
func (c *Conn) SetDeadline(t time.Time) error { return c.wrap("set", c.s.SetDeadline(t)) }

// SetReadDeadline implements [net.Conn].
func (c *Conn) SetReadDeadline(t time.Time) error { return c.wrap("set", c.s.SetReadDeadline(t)) }

// SetWriteDeadline implements [net.Conn].
func (c *Conn) SetWriteDeadline(t time.Time) error { return c.wrap("set", c.s.SetWriteDeadline(t)) }
