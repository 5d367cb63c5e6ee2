// Package wire encodes and checks what docs/protocol.md specifies: the hellos that
// connect a link, the header of each message on it, and the frames in a message. It keeps
// no state, so rules that span messages belong to packages link and trunk.
package wire

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"net/netip"

	"github.com/rdmanet/rdmanet/internal/transport/fabric"
)

// Version is the protocol version spoken here.
const Version = 2

// Bounds that both ends keep to.
const (
	MinSlots    = 8        // in a hello
	MaxSlots    = 1024     // granted and not yet used
	MinSlotSize = 64       // holds a header and any frame but Data
	MinWindow   = 1 << 10  // of a stream
	MaxWindow   = 64 << 20 // likewise
	MaxStreams  = 1 << 16  // on a trunk at once
	MaxExports  = 1024     // announced by one end and not yet released
)

const (
	magic       = "RDMN"
	refusalSize = 8
	helloSize   = 56

	traitSoft    = 1 << 0
	traitShares  = 1 << 1
	traitGuarded = 1 << 2
	traitTicket  = 1 << 3
)

// ErrForeign says that private data did not come from an rdmanet peer.
var ErrForeign = errors.New("the peer does not speak rdmanet's protocol")

// A VersionError is the version of a peer that cannot speak ours.
type VersionError uint8

func (v VersionError) Error() string {
	return fmt.Sprintf("speaks version %d of rdmanet's protocol, and this program version %d", uint8(v), Version)
}

// Features are optional parts of the protocol. One is in force if both hellos
// offer it.
type Features uint16

// The features.
const (
	RemoteMemory Features = 1 << iota // the frames about exports
	Atomics                           // fetch-add and compare-and-swap on exports
	Recovery                          // redials; the acceptor's hello then has a Ticket
)

// A Hello is the private data of a request for a link, or of its acceptance. The first
// also opens stream 1, and the second accepts it.
type Hello struct {
	Version  uint8 // the dialer's newest, or the acceptor's choice
	Soft     bool  // the sender's reads are served by a process, not a device
	Shares   bool  // the sender allows more streams on the trunk
	Guarded  bool  // from the acceptor: streams need a proof
	Features Features
	Slots    int // first grant
	SlotSize int

	Window  int // how many bytes each new stream may send
	Windows int // how many times that all streams together may send at first

	Port uint16 // the source port of stream 1; from the dialer, the one that it must have, or zero

	// ReadDepth is how many reads the sender can have outstanding in each direction,
	// up to 255. Zero says nothing.
	ReadDepth int

	// Loopback is the loopback address that the dialer was asked for, if it
	// dials one of its host's other addresses in its place.
	Loopback netip.Addr

	Ticket Ticket // from the acceptor, in the place of Loopback; zero if there is none

	Beacon fabric.ProbeTarget

	// Addresses is the result of SumAddresses for the link as the sender sees it. The
	// two differ if NAT or a proxy lies between the ends.
	Addresses uint32
}

// SumAddresses returns the checksum of a link's two ends.
func SumAddresses(dialer, listener netip.AddrPort) uint32 {
	var b []byte
	for _, end := range []netip.AddrPort{dialer, listener} {
		ip := end.Addr().As16()
		b = binary.BigEndian.AppendUint16(append(b, ip[:]...), end.Port())
	}
	return crc32.ChecksumIEEE(b)
}

// Marshal returns the encoding of h.
func (h Hello) Marshal() []byte {
	b := make([]byte, helloSize)
	copy(b, magic)
	b[4], b[5], b[7] = h.Version, helloSize, byte(h.ReadDepth)
	if h.Soft {
		b[6] |= traitSoft
	}
	if h.Shares {
		b[6] |= traitShares
	}
	if h.Guarded {
		b[6] |= traitGuarded
	}
	binary.BigEndian.PutUint16(b[8:], uint16(h.Windows))
	binary.BigEndian.PutUint16(b[10:], uint16(h.Features))
	binary.BigEndian.PutUint16(b[12:], uint16(h.Slots))
	binary.BigEndian.PutUint16(b[14:], h.Port)
	binary.BigEndian.PutUint32(b[16:], uint32(h.SlotSize))
	binary.BigEndian.PutUint32(b[20:], uint32(h.Window))
	if h.Loopback.IsValid() {
		ip := h.Loopback.As16()
		copy(b[24:], ip[:])
	}
	if h.Ticket != (Ticket{}) {
		b[6] |= traitTicket
		copy(b[24:], h.Ticket.Key[:])
		binary.BigEndian.PutUint16(b[24+keySize:], h.Ticket.Port)
	}
	putBeacon(b, h.Beacon)
	binary.BigEndian.PutUint32(b[52:], h.Addresses)
	return b
}

func putBeacon(hello []byte, beacon fabric.ProbeTarget) {
	binary.BigEndian.PutUint32(hello[40:], beacon.Key)
	binary.BigEndian.PutUint64(hello[44:], beacon.Addr)
}

func beaconOf(hello []byte) fabric.ProbeTarget {
	return fabric.ProbeTarget{Key: binary.BigEndian.Uint32(hello[40:]), Addr: binary.BigEndian.Uint64(hello[44:])}
}

// ParseHello decodes private data. It ignores padding, and whatever a later version has
// added. The error for an earlier version is a VersionError.
func ParseHello(b []byte) (Hello, error) {
	switch {
	case !hasMagic(b):
		return Hello{}, ErrForeign
	case b[4] < Version:
		return Hello{}, VersionError(b[4])
	case b[5] < helloSize || int(b[5]) > len(b):
		return Hello{}, fmt.Errorf("hello claims %d bytes and has %d", b[5], len(b))
	}
	slotSize, window := binary.BigEndian.Uint32(b[16:]), binary.BigEndian.Uint32(b[20:])
	h := Hello{
		Version:   b[4],
		Soft:      b[6]&traitSoft != 0,
		Shares:    b[6]&traitShares != 0,
		Guarded:   b[6]&traitGuarded != 0,
		ReadDepth: int(b[7]),
		Windows:   int(binary.BigEndian.Uint16(b[8:])),
		Features:  Features(binary.BigEndian.Uint16(b[10:])),
		Slots:     int(binary.BigEndian.Uint16(b[12:])),
		Port:      binary.BigEndian.Uint16(b[14:]),
		SlotSize:  int(slotSize),
		Window:    int(window),
		Loopback:  LoopbackOf(b),
		Beacon:    beaconOf(b),
		Addresses: binary.BigEndian.Uint32(b[52:]),
	}
	if b[6]&traitTicket != 0 {
		h.Ticket = Ticket{Key(b[24:]), binary.BigEndian.Uint16(b[24+keySize:])}
	}
	switch {
	case h.Slots < MinSlots || h.Slots > MaxSlots || slotSize < MinSlotSize || slotSize >= slotUnit<<16:
		return Hello{}, fmt.Errorf("hello grants %d slots of %d bytes", h.Slots, slotSize)
	case window < MinWindow || window > MaxWindow || h.Windows == 0:
		return Hello{}, fmt.Errorf("hello allows %d windows of %d bytes", h.Windows, window)
	case h.Loopback.IsValid() && !h.Loopback.IsLoopback():
		return Hello{}, fmt.Errorf("hello calls %v a loopback address", h.Loopback)
	}
	return h, nil
}

// LoopbackOf returns the loopback address that a hello of any version names, or else an
// invalid address. It checks nothing else.
func LoopbackOf(b []byte) netip.Addr {
	if !hasMagic(b) || len(b) < 40 || b[6]&traitTicket != 0 {
		return netip.Addr{}
	}
	if ip := netip.AddrFrom16([16]byte(b[24:])); !ip.IsUnspecified() {
		return ip.Unmap()
	}
	return netip.Addr{}
}

func hasMagic(b []byte) bool { return len(b) >= refusalSize && string(b[:len(magic)]) == magic }
