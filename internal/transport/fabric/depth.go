package fabric

// The depths of a link without remote memory. A card pins a send queue's every place,
// whereas this many receives still fit into one page.
const (
	SendDepth = 32
	RecvDepth = 96
)

// A ReadDepthNegotiator is an Endpoint whose handshake may not tell it the peer's
// read depth. Its Info then gives its own, until PeerReadDepth has been called.
type ReadDepthNegotiator interface {
	// PeerReadDepth takes the depth that the peer states in its private data, or 0
	// if it states none, and returns Info's new ReadDepth. An acceptor calls it
	// before Handshake, and a dialer after.
	PeerReadDepth(stated int) (agreed int)
}
