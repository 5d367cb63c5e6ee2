package handle

import (
	"net"
	"time"

	"github.com/rdmanet/rdmanet/internal/engine"
)

// This file names what a C program expects of a socket, and net.Conn lacks: calls that
// never wait, a timeout for each call, and readiness.

// A source is something that an event loop can wait for.
type source interface {
	// Ready reports whether a call in that direction would return at once, with bytes
	// or with an error. It never waits.
	Ready(engine.Direction) bool

	// Await returns once the source has been ready, or is closed.
	Await(engine.Direction)
}

// A stream is a connection of the engine, or a [tcpConn]. A call whose timeout passes
// fails with [engine.ErrNotReady]. Its methods are safe for concurrent use.
type stream interface {
	source

	// ReadWithin waits for at least one byte. p is not empty.
	ReadWithin(p []byte, timeout time.Duration) (int, error)

	// WriteWithin writes p in one piece, or returns how much it wrote and why it stopped.
	WriteWithin(p []byte, timeout time.Duration) (int, error)

	SetKeepAliveConfig(net.KeepAliveConfig) error
	SetLinger(sec int) error
	SetReadBuffer(bytes int) error
	CloseRead() error
	CloseWrite() error
	Close() error
}
