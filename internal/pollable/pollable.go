// Package pollable gives librdmanet what a C program expects of a socket, and net.Conn
// lacks: calls that never wait, a timeout for each call, and readiness.
package pollable

import (
	"errors"
	"net"
	"time"
)

// A Direction is reading or writing.
type Direction uint8

// The directions. They can index an array of length Directions.
const (
	Read Direction = iota
	Write
	Directions
)

// ErrNotReady says that a call's timeout passed. The connection is still usable.
var ErrNotReady = errors.New("not ready")

// A Source is something that an event loop can wait for.
type Source interface {
	// Ready reports whether a call in that direction would return at once, with bytes
	// or with an error. It never waits.
	Ready(Direction) bool

	// Await returns once the source has been ready, or is closed.
	Await(Direction)
}

// A Conn is a connection whose calls each have a timeout. With a timeout of zero they do
// what they can at once, and with a negative one they wait for ever. Its errors are bare
// causes, and its methods are safe for concurrent use.
type Conn interface {
	Source

	// Read waits for at least one byte. p is not empty.
	Read(p []byte, timeout time.Duration) (int, error)

	// Write writes p in one piece, or returns how much it wrote and why it stopped.
	Write(p []byte, timeout time.Duration) (int, error)

	CloseWrite() error
	Close() error
}

// Of returns the pollable form of c, with the names of its network and device, or nil
// if c is not a *rdmanet.Conn. The caller must keep a reference to c, and neither read
// nor write through it. Package rdmanet sets the variable when it is initialised, which
// keeps the function out of its public API.
var Of func(c net.Conn) (conn Conn, network, device string)
