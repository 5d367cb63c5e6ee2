package wire

import "encoding/binary"

// This file holds the bodies of the frames from Announce to Elsewhere. Each starts with its
// subject: the stream whose dial the proof is for, or zero if it is for the whole trunk.

// The lengths of a proof's secret, and of its hash.
const (
	SecretSize = 16
	HashSize   = 32
)

// ProofBody returns the body that has rest behind its subject.
func ProofBody(subject uint32, rest ...byte) []byte {
	return append(binary.BigEndian.AppendUint32(nil, subject), rest...)
}

// Subject decodes the start of such a body.
func (f *Frame) Subject() uint32 { return binary.BigEndian.Uint32(f.Body) }

// An Announcement is the body of Announce.
type Announcement struct {
	Subject uint32
	Port    uint16 // from which the dialer connects over TCP
	Hash    [HashSize]byte
}

// Marshal returns the encoding of a.
func (a Announcement) Marshal() []byte {
	return append(binary.BigEndian.AppendUint16(ProofBody(a.Subject), a.Port), a.Hash[:]...)
}

// Announcement decodes the body of Announce.
func (f *Frame) Announcement() Announcement {
	return Announcement{f.Subject(), f.ProofPort(), [HashSize]byte(f.Body[NumberSize+PortSize:])}
}

// ElsewhereBody returns the body of Elsewhere.
func ElsewhereBody(subject uint32, port uint16) []byte {
	return binary.BigEndian.AppendUint16(ProofBody(subject), port)
}

// ProofPort decodes the port in the body of Announce or Elsewhere.
func (f *Frame) ProofPort() uint16 { return binary.BigEndian.Uint16(f.Body[NumberSize:]) }

// Secret decodes the body of Proved.
func (f *Frame) Secret() [SecretSize]byte { return [SecretSize]byte(f.Body[NumberSize:]) }
