package wire

import "fmt"

// A Refusal is an acceptor's reason for rejecting a request for a link.
type Refusal uint8

// The reasons.
const (
	RefusedHello     Refusal = 1 + iota // the hello was malformed
	RefusedBacklog                      // too many connections await Accept, so try again
	RefusedResources                    // no memory, queues or source port for the connection
	RefusedAddress                      // nothing listens on the address dialled
	RefusedMTU                          // the dialer's packets are too large for the acceptor's port
	RefusedVersion                      // the dialer's version is too old
	RefusedTrunk                        // a redial names no trunk that the acceptor has
)

// Marshal returns the private data of a rejection.
func (r Refusal) Marshal() []byte {
	return append([]byte(magic), Version, refusalSize, 0, byte(r))
}

// ParseRefusal decodes the private data of a rejection. The error is ErrForeign, or a
// VersionError if the two ends could not have talked anyway.
func ParseRefusal(b []byte) (Refusal, error) {
	switch {
	case !hasMagic(b):
		return 0, ErrForeign
	case b[4] < Version, Refusal(b[7]) == RefusedVersion:
		return 0, VersionError(b[4])
	}
	return Refusal(b[7]), nil
}

func (r Refusal) String() string {
	switch r {
	case RefusedHello:
		return "the listener did not understand the handshake"
	case RefusedResources:
		return "the listener is out of locked memory, queue pairs or source ports"
	case RefusedAddress:
		return "nothing listens on that address"
	case RefusedMTU:
		return "the listener's link has a smaller MTU than this host's; set both alike"
	}
	return fmt.Sprintf("the listener gave reason %d", uint8(r))
}
