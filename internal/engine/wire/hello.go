// Package wire encodes and checks the messages of the protocol that
// docs/protocol.md specifies. It keeps no state: rules that span frames belong
// to package engine.
package wire

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"

	"github.com/rdmanet/rdmanet/internal/transport/fabric"
)

// Version is the newest protocol version spoken here.
const Version = 1

// Bounds that both ends keep to.
const (
	MinSlots     = 4        // in a hello
	MaxSlots     = 1024     // granted and not yet used
	MinSlotSize  = 64       // holds any frame but Data
	MaxSlotSize  = 16 << 20 // bytes
	MaxWindow    = 64 << 20 // how far the byte limit may be ahead of the bytes sent
	MinLimitStep = 1024     // the least rise of the limit that is worth a frame
	MaxExports   = 1024     // announced by one end and not yet released
)

const (
	magic       = "RDMN"
	refusalSize = 8
	helloSize   = 52
	traitSoft   = 1
)

// ErrForeign says that private data did not come from an rdmanet peer.
var ErrForeign = errors.New("the peer does not speak rdmanet's protocol")

// Features are optional parts of the protocol. One is in force if both hellos
// offer it.
type Features uint32

// The features.
const (
	RemoteMemory     Features = 1 << iota // the frames from Export on
	Atomics                               // fetch-add and compare-and-swap on exports
	UnalignedExports                      // an export without atomics may start at any address
)

// A Hello is the private data of a connection request or of its acceptance.
type Hello struct {
	Version  uint8 // the dialer's newest, or the acceptor's choice
	Soft     bool  // the sender's reads are served by a process, not a device
	Features Features
	Slots    int // first grant
	SlotSize int
	Limit    int // first byte limit

	// ReadDepth is how many reads the sender can have outstanding in each direction,
	// up to 255. Zero says nothing.
	ReadDepth int

	// Loopback is the loopback address that the dialer was asked for, if it
	// dials one of its host's other addresses in its place.
	Loopback netip.Addr

	Beacon fabric.ProbeTarget
}

// Marshal returns the encoding of h.
func (h Hello) Marshal() []byte {
	b := make([]byte, helloSize)
	copy(b, magic)
	b[4], b[5] = h.Version, helloSize
	if h.Soft {
		b[6] = traitSoft
	}
	b[7] = byte(h.ReadDepth)
	binary.BigEndian.PutUint32(b[8:], uint32(h.Features))
	binary.BigEndian.PutUint16(b[12:], uint16(h.Slots))
	binary.BigEndian.PutUint32(b[16:], uint32(h.SlotSize))
	binary.BigEndian.PutUint32(b[20:], uint32(h.Limit))
	if h.Loopback.IsValid() {
		ip := h.Loopback.As16()
		copy(b[24:], ip[:])
	}
	binary.BigEndian.PutUint32(b[40:], h.Beacon.Key)
	binary.BigEndian.PutUint64(b[44:], h.Beacon.Addr)
	return b
}

// ParseHello decodes private data. It ignores padding, and whatever a later
// version has added.
func ParseHello(b []byte) (Hello, error) {
	if !hasMagic(b) {
		return Hello{}, ErrForeign
	}
	if length := int(b[5]); length < helloSize || length > len(b) {
		return Hello{}, fmt.Errorf("hello claims %d bytes and has %d", length, len(b))
	}
	slotSize, limit := binary.BigEndian.Uint32(b[16:]), binary.BigEndian.Uint32(b[20:])
	h := Hello{
		Version:   b[4],
		Soft:      b[6]&traitSoft != 0,
		ReadDepth: int(b[7]),
		Features:  Features(binary.BigEndian.Uint32(b[8:])),
		Slots:     int(binary.BigEndian.Uint16(b[12:])),
		SlotSize:  int(slotSize),
		Limit:     int(limit),
		Beacon:    fabric.ProbeTarget{Key: binary.BigEndian.Uint32(b[40:]), Addr: binary.BigEndian.Uint64(b[44:])},
	}
	if ip := netip.AddrFrom16([16]byte(b[24:])); !ip.IsUnspecified() {
		h.Loopback = ip.Unmap()
	}
	switch {
	case h.Version == 0:
		return Hello{}, errors.New("hello of protocol version 0")
	case h.Slots < MinSlots:
		return Hello{}, fmt.Errorf("hello grants only %d slots", h.Slots)
	case limit > MaxWindow:
		return Hello{}, fmt.Errorf("hello sets a byte limit of %d", limit)
	case h.Loopback.IsValid() && !h.Loopback.IsLoopback():
		return Hello{}, fmt.Errorf("hello calls %v a loopback address", h.Loopback)
	}
	if err := checkGrant(h.Slots, slotSize); err != nil {
		return Hello{}, err
	}
	return h, nil
}

func hasMagic(b []byte) bool { return len(b) >= refusalSize && string(b[:len(magic)]) == magic }

// A Refusal is an acceptor's reason for rejecting a request.
type Refusal uint8

// The reasons.
const (
	RefusedHello     Refusal = 1 + iota // the hello was malformed
	RefusedBacklog                      // too many connections await Accept
	RefusedResources                    // no memory or queues for the connection
	RefusedAddress                      // nothing listens on the address dialled
	RefusedMTU                          // the dialer's packets are too large for the acceptor's link
)

// Marshal returns the private data of a rejection.
func (r Refusal) Marshal() []byte {
	return append([]byte(magic), Version, refusalSize, 0, byte(r))
}

// ParseRefusal decodes the private data of a rejection, if it is rdmanet's.
func ParseRefusal(b []byte) (Refusal, bool) {
	if !hasMagic(b) {
		return 0, false
	}
	return Refusal(b[7]), true
}

func (r Refusal) String() string {
	switch r {
	case RefusedHello:
		return "the listener did not understand the handshake"
	case RefusedBacklog:
		return "the listener's backlog is full"
	case RefusedResources:
		return "the listener is out of locked memory or queue pairs"
	case RefusedAddress:
		return "nothing listens on that address"
	case RefusedMTU:
		return "the listener's link has a smaller MTU than this host's; set both alike"
	}
	return fmt.Sprintf("the listener gave reason %d", uint8(r))
}
