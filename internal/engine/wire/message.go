package wire

import (
	"encoding/binary"
	"fmt"
)

// HeaderSize is the length of the header that starts every message.
const HeaderSize = 8

// slotUnit is the unit in which a header gives the size of slots.
const slotUnit = 16

// Flags are the hints and requests in a header.
type Flags uint8

// The flags.
const (
	Starved Flags = 1 << iota // the sender has had to wait for a slot
	Recall                    // use up all slots that were granted before this message
	Ask                       // acknowledge this message soon

	allFlags = Starved | Recall | Ask
)

// A Header starts every message, and concerns the link alone. Frames follow it.
type Header struct {
	Flags    Flags
	Slots    int    // newly granted, up to 255
	SlotSize int    // of each of those; zero without any
	Received uint32 // the low bits of how many messages the sender has taken in
}

// Put encodes h at the start of message.
func (h *Header) Put(message []byte) {
	_ = message[HeaderSize-1]
	message[0], message[1] = byte(h.Flags), byte(h.Slots)
	binary.BigEndian.PutUint16(message[2:], uint16(h.SlotSize/slotUnit))
	binary.BigEndian.PutUint32(message[4:], h.Received)
}

// Parse checks the header of a message, sets h to it, and returns the frames.
func (h *Header) Parse(message []byte) (frames []byte, err error) {
	if len(message) < HeaderSize {
		return nil, fmt.Errorf("message of %d bytes", len(message))
	}
	h.Flags, h.Slots = Flags(message[0]), int(message[1])
	h.SlotSize = int(binary.BigEndian.Uint16(message[2:])) * slotUnit
	h.Received = binary.BigEndian.Uint32(message[4:])
	switch {
	case h.Flags&^allFlags != 0:
		return nil, fmt.Errorf("message with flags %#02x", uint8(h.Flags))
	case h.Slots > 0 && h.SlotSize < MinSlotSize, h.Slots == 0 && h.SlotSize != 0:
		return nil, fmt.Errorf("grant of %d slots of %d bytes", h.Slots, h.SlotSize)
	}
	return message[HeaderSize:], nil
}
