package fabric

// UsualDepth is the SendDepth and the RecvDepth of a connection without remote memory.
const UsualDepth = 32

// A ReadDepthNegotiator is an Endpoint whose handshake may not tell it the peer's
// read depth. Its Info then gives its own, until PeerReadDepth has been called.
type ReadDepthNegotiator interface {
	// PeerReadDepth takes the depth that the peer states in its private data, or 0
	// if it states none, and returns Info's new ReadDepth. An acceptor calls it
	// before Handshake, and a dialer after.
	PeerReadDepth(stated int) (agreed int)
}
