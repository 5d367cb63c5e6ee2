package policy

import "io"

// A Conn is the result of a dial or an accept. One of its fields is set, and the caller
// owns that.
type Conn struct {
	Stream Stream
	Socket Socket
}

// IsStream reports whether c is a connection of the engine.
func (c Conn) IsStream() bool { return c.Stream.Conn != nil }

// Reset ends a connection that the application never got, as the kernel does when a
// listener closes. c is a stream or a TCP socket.
func (c Conn) Reset() {
	var conn io.Closer = c.Socket
	if c.IsStream() {
		conn = c.Stream
	}
	_ = conn.(interface{ SetLinger(sec int) error }).SetLinger(0) // fails only once closed
	_ = conn.Close()
}

// A Socket is a net.Conn of package net, unless it came from [Dialer.DialTCP] or a
// [TCPSide], which may use a type of their own.
type Socket interface{ Close() error }
