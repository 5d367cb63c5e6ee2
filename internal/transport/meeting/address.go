package meeting

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
)

// A link is the kind of fabric that an address is on.
type link uint8

const (
	infiniBand link = 1 + iota
	roceV1
	roceV2
)

const (
	addressSize   = 64
	maxDeviceName = addressSize - 28

	maxLID     = 0xbfff // higher ones are for multicast
	fullMember = 0x8000 // the bit of a P_Key; two limited members cannot talk
)

// A port names one of a host's links.
type port struct {
	device string // printable, and cut to maxDeviceName
	number uint8
}

// An address is one way to reach a port: with one GID, and on InfiniBand in one partition.
type address struct {
	port
	link       link
	gid        [16]byte
	prefixBits uint8  // of gid, that its subnet shares; 128 if unknown
	lid        uint16 // zero on RoCE
	pkey       uint16 // zero on RoCE
	megabits   uint32 // per second; zero if unknown
}

// ip returns a's GID as the IP address that it is on RoCE version 2.
func (a address) ip() netip.Addr { return netip.AddrFrom16(a.gid).Unmap() }

// inSubnet reports whether other's GID is in a's subnet.
func (a address) inSubnet(other address) bool {
	return netip.PrefixFrom(netip.AddrFrom16(a.gid), int(a.prefixBits)).Contains(netip.AddrFrom16(other.gid))
}

// sameAs reports whether a and other differ at most in what a port can change in passing.
func (a address) sameAs(other address) bool {
	return a.port == other.port && a.link == other.link && a.gid == other.gid && a.pkey == other.pkey
}

// A reach says how far an address carries. A lower one is better.
type reach int

const (
	routable  reach = iota // or on InfiniBand
	linkLocal              // RoCE version 2 without an address of its own
	ethernet               // RoCE version 1, which is not IP
)

func (a address) reach() reach {
	switch {
	case a.link == roceV1:
		return ethernet
	case a.link == roceV2 && a.ip().IsLinkLocalUnicast():
		return linkLocal
	}
	return routable
}

// canTalkTo reports whether a message could pass between a and other.
func (a address) canTalkTo(other address) bool {
	if a.link != other.link {
		return false
	}
	if a.link == infiniBand { // another subnet would need a router's LID
		return [8]byte(a.gid[:]) == [8]byte(other.gid[:]) &&
			a.pkey|fullMember == other.pkey|fullMember && (a.pkey|other.pkey)&fullMember != 0
	}
	return a.ip().Is4() == other.ip().Is4() && a.reach() == other.reach()
}

func (p port) String() string { return fmt.Sprintf("%s/%d", p.device, p.number) }

func (a address) String() string {
	switch a.link {
	case infiniBand:
		return fmt.Sprintf("%v (InfiniBand, LID %d, GID %v, P_Key %#04x)", a.port, a.lid, netip.AddrFrom16(a.gid), a.pkey)
	case roceV1:
		return fmt.Sprintf("%v (RoCE v1, %v)", a.port, a.ip())
	}
	return fmt.Sprintf("%v (RoCE v2, %v)", a.port, a.ip())
}

// describe lists the addresses of each port that carry furthest.
func describe(addrs []address) string {
	var names []string
	for _, a := range addrs {
		if !slices.ContainsFunc(addrs, func(b address) bool { return b.port == a.port && b.reach() < a.reach() }) {
			names = append(names, a.String())
		}
	}
	return strings.Join(names, ", ")
}

func (a address) appendTo(b []byte) []byte {
	b = append(b, byte(a.link), a.number, a.prefixBits, 0)
	b = binary.BigEndian.AppendUint16(b, a.lid)
	b = binary.BigEndian.AppendUint16(b, a.pkey)
	b = binary.BigEndian.AppendUint32(b, a.megabits)
	b = append(b, a.gid[:]...)
	var name [maxDeviceName]byte
	copy(name[:], a.device)
	return append(b, name[:]...)
}

// parseAddress decodes the first addressSize bytes of b.
func parseAddress(b []byte) (address, error) {
	name, _, _ := strings.Cut(string(b[addressSize-maxDeviceName:addressSize]), "\x00")
	a := address{
		port:       port{printable(name), b[1]},
		link:       link(b[0]),
		prefixBits: b[2],
		lid:        binary.BigEndian.Uint16(b[4:]),
		pkey:       binary.BigEndian.Uint16(b[6:]),
		megabits:   binary.BigEndian.Uint32(b[8:]),
		gid:        [16]byte(b[12:]),
	}
	return a, a.check()
}

// check refuses an address that does not name one port.
func (a address) check() error {
	switch ip := a.ip(); {
	case a.link < infiniBand || a.link > roceV2:
		return fmt.Errorf("an address on a fabric of kind %d", a.link)
	case ip.IsUnspecified() || ip.IsMulticast() || ip.IsLoopback() || ip == netip.AddrFrom4([4]byte{255, 255, 255, 255}):
		return fmt.Errorf("the GID %v", ip)
	case a.prefixBits > 128:
		return fmt.Errorf("a prefix of %d bits", a.prefixBits)
	case a.link != infiniBand && (a.lid != 0 || a.pkey != 0):
		return errors.New("a LID or a P_Key on RoCE")
	case a.link == infiniBand && (a.lid == 0 || a.lid > maxLID):
		return fmt.Errorf("the LID %d", a.lid)
	case a.link == infiniBand && a.pkey&^fullMember == 0:
		return fmt.Errorf("the P_Key %#04x", a.pkey)
	}
	return nil
}

// printable replaces all but printable ASCII, so that a peer's text stays text in a terminal.
func printable(s string) string {
	b := []byte(s)
	for i, c := range b {
		if c < ' ' || c > '~' {
			b[i] = '?'
		}
	}
	return string(b)
}
