package rdmanet

import (
	"net"

	"github.com/rdmanet/rdmanet/internal/peerstate"
)

func init() {
	peerstate.Of = func(conn net.Conn) (peerstate.State, error) {
		c := conn.(*Conn)
		state, err := c.s.PeerState()
		return state, c.wrap("read", err)
	}
}
