package wire

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
)

// This file holds what two ends exchange to put a trunk on a new link.

const (
	redialMagic = "RDMR"
	keySize     = 14
	macSize     = 16
	macAt       = 24 // in a redial

	// ResumeSize is the length of the body of Resume.
	ResumeSize = CountSize + NumberSize + macSize
)

// ErrBadMAC says that a redial, its answer or a Resume was not made with the trunk's key.
var ErrBadMAC = errors.New("the sender does not know the trunk's key")

// A Key is the secret that only the two ends of a trunk know.
type Key [keySize]byte

// A Name tells a listener which trunk a redial is for. It reveals nothing of the key.
type Name [8]byte

// A Nonce is the acceptor's random challenge in its answer to a redial.
type Nonce [8]byte

// A Ticket is what a dialer needs for a redial. The acceptor's hello holds it.
type Ticket struct {
	Key  Key
	Port uint16 // takes redials even when the listener has closed; zero if there is none
}

// NewKey returns a random key.
func NewKey() (k Key) {
	_, _ = rand.Read(k[:]) // it never fails
	return k
}

// NewNonce returns a random nonce.
func NewNonce() (n Nonce) {
	_, _ = rand.Read(n[:]) // it never fails
	return n
}

// A Role says which end has made a MAC, so that neither can be sent its own.
type Role byte

// The roles.
const (
	Dialer   Role = 'D'
	Acceptor Role = 'A'
)

func (k Key) mac(label byte, message []byte) []byte {
	h := hmac.New(sha256.New, k[:])
	h.Write([]byte{label})
	h.Write(message)
	return h.Sum(nil)[:macSize]
}

// Name returns the name of the trunk that has this key.
func (k Key) Name() Name { return Name(k.mac('N', nil)) }

// A Redial is the private data of a request for another link for a trunk, or of its acceptance.
type Redial struct {
	Link  Hello   // with only Soft, Features, ReadDepth, Slots, SlotSize and Beacon
	Token [8]byte // the trunk's Name in a request, and a Nonce in an acceptance
	Epoch uint32  // higher in each request, and repeated in its acceptance
}

// Marshal returns the encoding of r, with its sender's MAC.
func (r Redial) Marshal(k Key, sender Role) []byte {
	b := make([]byte, helloSize)
	copy(b, redialMagic)
	b[4], b[5], b[7] = Version, helloSize, byte(r.Link.ReadDepth)
	if r.Link.Soft {
		b[6] = traitSoft
	}
	binary.BigEndian.PutUint16(b[52:], uint16(r.Link.Features))
	copy(b[8:], r.Token[:])
	binary.BigEndian.PutUint32(b[16:], r.Epoch)
	binary.BigEndian.PutUint16(b[20:], uint16(r.Link.Slots))
	binary.BigEndian.PutUint16(b[22:], uint16(r.Link.SlotSize))
	putBeacon(b, r.Link.Beacon)
	copy(b[macAt:], k.mac(byte(sender), b))
	return b
}

// RedialName returns the name of the trunk that private data asks for, if it is a redial.
func RedialName(b []byte) (name Name, ok bool) {
	if len(b) < helloSize || string(b[:len(redialMagic)]) != redialMagic {
		return name, false
	}
	return Name(b[8:]), true
}

// ParseRedial checks and decodes private data.
func ParseRedial(b []byte, k Key, sender Role) (Redial, error) {
	token, ok := RedialName(b)
	if !ok {
		return Redial{}, ErrForeign
	}
	signed := slices.Clone(b[:helloSize])
	clear(signed[macAt:][:macSize])
	if !hmac.Equal(b[macAt:][:macSize], k.mac(byte(sender), signed)) {
		return Redial{}, ErrBadMAC
	}
	r := Redial{Token: token, Epoch: binary.BigEndian.Uint32(b[16:]), Link: Hello{
		Soft: b[6]&traitSoft != 0, ReadDepth: int(b[7]), Beacon: beaconOf(b), Features: Features(binary.BigEndian.Uint16(b[52:])),
		Slots: int(binary.BigEndian.Uint16(b[20:])), SlotSize: int(binary.BigEndian.Uint16(b[22:])),
	}}
	if r.Link.Slots < MinSlots || r.Link.Slots > MaxSlots || r.Link.SlotSize < MinSlotSize {
		return Redial{}, fmt.Errorf("redial grants %d slots of %d bytes", r.Link.Slots, r.Link.SlotSize)
	}
	return r, nil
}

// A Resumption is the body of Resume.
type Resumption struct {
	Received uint64 // the position that the sender has reached in its peer's frames
	Link     uint32 // the number of this link, higher than that of any that the trunk has had
}

// Marshal returns the encoding of r. Its MAC holds only on the link whose acceptance had that nonce.
func (r Resumption) Marshal(k Key, sender Role, n Nonce) []byte {
	b := binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint64(nil, r.Received), r.Link)
	return append(b, k.mac(byte(sender), slices.Concat(n[:], b))...)
}

// Resumption checks and decodes the body of Resume.
func (f *Frame) Resumption(k Key, sender Role, n Nonce) (Resumption, error) {
	r := Resumption{Received: f.Count(), Link: binary.BigEndian.Uint32(f.Body[CountSize:])}
	if !hmac.Equal(f.Body, r.Marshal(k, sender, n)) {
		return Resumption{}, ErrBadMAC
	}
	return r, nil
}
