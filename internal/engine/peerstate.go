package engine

import (
	"cmp"
	"net"

	"github.com/rdmanet/rdmanet/internal/peerstate"
)

// PeerState says how far the peer has got in ending the connection, and with
// Failed the reason. It changes nothing, so the next call still gets that error.
func (c *Conn) PeerState() (peerstate.State, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.closer.peer == peerShutDown && c.phase != finished:
		return peerstate.ShuttingDown, nil
	case c.closer.peerClosedInOrder():
		return peerstate.Closed, nil
	case c.phase == finished:
		return peerstate.Failed, cmp.Or(c.life.cause, net.ErrClosed)
	}
	return peerstate.Open, nil
}
