package rdmanet

import "github.com/rdmanet/rdmanet/internal/engine"

// A PeerState says how far the peer has got in ending a connection.
type PeerState uint8

// The states. PeerClosed and PeerFailed are final.
const (
	PeerOpen         = PeerState(engine.PeerOpen)         // it may have called CloseWrite, and can still read
	PeerShuttingDown = PeerState(engine.PeerShuttingDown) // it reads no more, and waits in Shutdown for this end to close
	PeerClosed       = PeerState(engine.PeerClosed)       // it has closed in order, and waits for nothing
	PeerFailed       = PeerState(engine.PeerFailed)       // it has reset the connection or died, or the network has failed
)

// Gone reports whether nobody is left at the other end.
func (s PeerState) Gone() bool { return engine.PeerState(s).Gone() }

// PeerState returns what is known of the peer, and with [PeerFailed] the reason. It
// neither sends nor waits.
//
// It is for a program that has read io.EOF and has nothing to write, such as a relay.
// Read goes on returning io.EOF then, whether the peer still reads or has gone.
func (c *Conn) PeerState() (PeerState, error) {
	state, err := c.s.PeerState()
	return PeerState(state), c.wrap("read", err)
}
