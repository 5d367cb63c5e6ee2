package engine

import (
	"errors"
	"fmt"

	"github.com/rdmanet/rdmanet/internal/engine/wire"
	"github.com/rdmanet/rdmanet/internal/fifo"
)

// credit is what the peer allows this end to send. Each frame takes one of the
// peer's slots, and stream bytes must also stay under its limit.
type credit struct {
	grants fifo.Queue[grant] // in the order of use
	slots  int               // in all grants
	limit  uint64            // on the total of stream bytes

	recalled       int    // slots that the peer wants used up
	recallsAllowed uint64 // to the peer: one for each frame of bytes that it was sent
}

// A grant is some slots of one size.
type grant struct{ slots, size int }

// update takes the credit in h, where sent is the total of stream bytes so far. It
// reports whether the news was worth a frame of its own. Each such reason is
// finite, so a peer cannot keep this end busy with empty frames. An error is the
// peer's fault.
func (cr *credit) update(h *wire.Header, sent uint64) (useful bool, err error) {
	recall := h.Flags&wire.Recall != 0
	switch {
	case h.Limit < cr.limit:
		return false, fmt.Errorf("byte limit falls from %d to %d", cr.limit, h.Limit)
	case h.Limit-sent > wire.MaxWindow:
		return false, fmt.Errorf("byte limit %d is too far ahead of %d", h.Limit, sent)
	case cr.slots+int(h.Slots) > wire.MaxSlots:
		return false, fmt.Errorf("more than %d slots granted", wire.MaxSlots)
	case recall && cr.recallsAllowed == 0:
		return false, errors.New("more recalls than frames of bytes")
	}
	useful = h.Slots > 0 || h.Limit-cr.limit >= wire.MinLimitStep || recall
	if recall {
		cr.recallsAllowed--
		cr.recalled = cr.slots
	}
	if h.Slots > 0 {
		cr.add(int(h.Slots), int(h.SlotSize))
	}
	cr.limit = h.Limit
	return useful, nil
}

func (cr *credit) add(slots, size int) {
	cr.slots += slots
	if n := cr.grants.Len(); n > 0 && cr.grants.At(n-1).size == size {
		cr.grants.At(n - 1).slots += slots
	} else {
		cr.grants.Push(grant{slots, size})
	}
}

// nextSize is the size of the next slot, or zero if there is none.
func (cr *credit) nextSize() int {
	if cr.slots == 0 {
		return 0
	}
	return cr.grants.At(0).size
}

// hasSpareSlot reports whether there is a slot besides the last. That one is kept
// for a frame that grants slots, since the peer could otherwise be left unable to
// grant any back, or for a frame after which this end needs none.
func (cr *credit) hasSpareSlot() bool { return cr.slots >= 2 }

// useSlot takes the next slot.
func (cr *credit) useSlot() {
	cr.slots--
	cr.recalled = max(0, cr.recalled-1)
	g := cr.grants.At(0)
	if g.slots--; g.slots == 0 {
		cr.grants.Pop()
	}
}
