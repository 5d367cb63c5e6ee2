package wire

import (
	"encoding/binary"
	"fmt"
)

// HeaderSize is the length of the header that starts every frame.
const HeaderSize = 16

// Type says what a frame's body is.
type Type uint8

// The frame types.
const (
	Open    Type = 1 + iota // the dialer's first frame; no body
	Data                    // stream bytes, perhaps none
	Fin                     // no more stream bytes follow; no body
	Close                   // nor will any be read; the body is a count
	Reset                   // the connection is aborted; the body is a count
	Export                  // memory is open to the peer; the body is a Window
	Revoke                  // an export is ending; the body is its Token
	Release                 // answers Revoke: it is out of use; the body is its Token
	Noted                   // answers Export; the body is its Token
)

var bodySizes = [...]int{
	Close: CountSize, Reset: CountSize, Export: WindowSize, Revoke: TokenSize, Release: TokenSize, Noted: TokenSize,
}

// Flags ride on a frame.
type Flags uint8

// The flags.
const (
	Ask     Flags = 1 << iota // set Answer once these bytes are out of their slot
	Answer                    // answers Ask
	Starved                   // the sender had to wait for a slot
	Recall                    // use up all slots granted before this frame
	Waiting                   // on Close: the sender awaits the peer's Close

	allFlags = Waiting<<1 - 1
)

// A Header starts every frame, and carries both kinds of credit.
type Header struct {
	Type     Type
	Flags    Flags
	Slots    uint16 // newly granted
	SlotSize uint32 // of each of those; zero without any
	Limit    uint64 // the peer may send stream bytes up to this total
}

// Put encodes h at the start of frame.
func (h *Header) Put(frame []byte) {
	_ = frame[HeaderSize-1]
	frame[0], frame[1] = byte(h.Type), byte(h.Flags)
	binary.BigEndian.PutUint16(frame[2:], h.Slots)
	binary.BigEndian.PutUint32(frame[4:], h.SlotSize)
	binary.BigEndian.PutUint64(frame[8:], h.Limit)
}

// Parse checks a frame, sets h to its header, and returns its body, which has
// the right length for the type.
func (h *Header) Parse(frame []byte) ([]byte, error) {
	if len(frame) < HeaderSize {
		return nil, fmt.Errorf("frame of %d bytes", len(frame))
	}
	h.Type, h.Flags = Type(frame[0]), Flags(frame[1])
	h.Slots = binary.BigEndian.Uint16(frame[2:])
	h.SlotSize = binary.BigEndian.Uint32(frame[4:])
	h.Limit = binary.BigEndian.Uint64(frame[8:])
	body := frame[HeaderSize:]
	var err error
	switch {
	case h.Type < Open || h.Type > Noted:
		err = fmt.Errorf("frame of unknown type %d", h.Type)
	case h.Type != Data && len(body) != bodySizes[h.Type]:
		err = fmt.Errorf("frame of type %d with a body of %d bytes", h.Type, len(body))
	case h.Flags&^allFlags != 0,
		h.Flags&Waiting != 0 && h.Type != Close,
		h.Flags&Ask != 0 && (h.Type != Data || len(body) == 0):
		err = fmt.Errorf("frame of type %d with flags %#02x", h.Type, uint8(h.Flags))
	case h.Slots > 0:
		err = checkGrant(int(h.Slots), h.SlotSize)
	case h.SlotSize != 0:
		err = fmt.Errorf("slot size %d without a grant", h.SlotSize)
	}
	return body, err
}

func checkGrant(slots int, size uint32) error {
	if slots > MaxSlots || size < MinSlotSize || size > MaxSlotSize {
		return fmt.Errorf("grant of %d slots of %d bytes", slots, size)
	}
	return nil
}

// CountSize is the length of the body of Close and Reset.
const CountSize = 8

// PutCount encodes how many stream bytes the sender's application has read.
func PutCount(body []byte, n uint64) { binary.BigEndian.PutUint64(body, n) }

// Count decodes the body of Close or Reset.
func Count(body []byte) uint64 { return binary.BigEndian.Uint64(body) }
