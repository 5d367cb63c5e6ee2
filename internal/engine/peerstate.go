package engine

import (
	"cmp"
	"net"
)

// A PeerState says how far the peer has got in ending a connection.
type PeerState uint8

// The states. PeerClosed and PeerFailed are final.
const (
	PeerOpen PeerState = iota
	PeerShuttingDown
	PeerClosed
	PeerFailed
)

// Gone reports whether nobody is left at the other end.
func (s PeerState) Gone() bool { return s == PeerClosed || s == PeerFailed }

// PeerState says how far the peer has got in ending the connection, and with
// Failed the reason. It changes nothing, so the next call still gets that error.
func (c *Conn) PeerState() (PeerState, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.closer.peer == peerShutDown && c.phase != finished:
		return PeerShuttingDown, nil
	case c.closer.peerClosedInOrder():
		return PeerClosed, nil
	case c.phase == finished:
		return PeerFailed, cmp.Or(c.life.cause, net.ErrClosed)
	}
	return PeerOpen, nil
}
