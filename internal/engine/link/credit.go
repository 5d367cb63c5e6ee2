package link

import (
	"errors"
	"fmt"

	"github.com/rdmanet/rdmanet/internal/engine/wire"
	"github.com/rdmanet/rdmanet/internal/fifo"
)

// keptFromBulk is how many of the peer's slots bulk leaves unused. The peer frees the
// slot of a short message at once, so these keep circulating whatever its readers do.
const keptFromBulk = 3

// credit is the slots that the peer has granted. Each message takes one.
type credit struct {
	grants   fifo.Queue[grant] // in the order of use
	slots    int               // in all grants
	reserved int               // of those, for messages that are being filled
	nextSize int               // of the next slot, or of the last if there is none
	starved  bool              // a message has had to wait for a slot since the last was sent

	recalled       int    // slots that the peer wants used up
	recallsAllowed uint64 // to the peer: one for each message with frames that it was sent
}

// A grant is some slots of one size.
type grant struct{ slots, size int }

// update takes the grant and the recall in h. Both are bounded, so a peer cannot keep
// this end busy with empty messages. An error is the peer's fault.
func (cr *credit) update(h *wire.Header) error {
	if h.Flags&wire.Recall != 0 {
		if cr.recallsAllowed == 0 {
			return errors.New("more recalls than messages with frames")
		}
		cr.recallsAllowed--
		cr.recalled = cr.slots
	}
	if cr.slots+h.Slots > wire.MaxSlots {
		return fmt.Errorf("more than %d slots granted", wire.MaxSlots)
	}
	if h.Slots > 0 {
		cr.add(h.Slots, h.SlotSize)
	}
	return nil
}

func (cr *credit) add(slots, size int) {
	cr.slots += slots
	if n := cr.grants.Len(); n > 0 && cr.grants.At(n-1).size == size {
		cr.grants.At(n - 1).slots += slots
	} else {
		cr.grants.Push(grant{slots, size})
	}
	cr.nextSize = cr.grants.At(0).size
}

// free is how many slots are not reserved.
func (cr *credit) free() int { return cr.slots - cr.reserved }

// hasSpare reports whether there is a slot besides the last. That one is kept for a
// message that grants slots, since the peer could otherwise be left unable to grant any back.
func (cr *credit) hasSpare() bool { return cr.free() >= 2 }

func (cr *credit) hasSpareForBulk() bool { return cr.free() > keptFromBulk }

// use takes the next slot.
func (cr *credit) use() {
	cr.slots--
	cr.recalled = max(0, cr.recalled-1)
	g := cr.grants.At(0)
	if g.slots--; g.slots > 0 {
		return
	}
	cr.grants.Pop()
	if cr.slots > 0 {
		cr.nextSize = cr.grants.At(0).size
	}
}
