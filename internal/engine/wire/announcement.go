package wire

import "encoding/binary"

// The lengths of a proof's secret, and of its hash.
const (
	SecretSize = 16
	HashSize   = 32
)

// An Announcement is the body of Announce.
type Announcement struct {
	Port uint16 // from which the dialer is about to connect over TCP
	Hash [HashSize]byte
}

// Marshal returns the encoding of a.
func (a Announcement) Marshal() []byte {
	return append(binary.BigEndian.AppendUint16(nil, a.Port), a.Hash[:]...)
}

// Announcement decodes the body of Announce.
func (f *Frame) Announcement() Announcement {
	return Announcement{f.Port(), [HashSize]byte(f.Body[PortSize:])}
}
