// Package peerstate lets rdmacat ask what the peer of a connection has done since
// it sent EOF. Read cannot say, since it goes on returning io.EOF, and Write says
// only when there is something to send.
package peerstate

import "net"

// A State says how far the peer has got in ending a connection.
type State uint8

// The states. Closed and Failed are final.
const (
	Open         State = iota // it may have called CloseWrite, and can still read
	ShuttingDown              // it reads no more, and waits in Shutdown for this end to close
	Closed                    // it has closed in order, and waits for nothing
	Failed                    // it has reset the connection or died, or the transport has failed
)

// Gone reports whether nobody is left at the other end.
func (s State) Gone() bool { return s == Closed || s == Failed }

// Of returns the state of the peer of c, which must be a *rdmanet.Conn, and with
// Failed the reason. It neither sends nor waits. Package rdmanet sets the variable
// when it is initialised, which keeps the function out of its public API.
var Of func(c net.Conn) (State, error)
