package engine

import (
	"bytes"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rdmanet/rdmanet/internal/engine/wire"
	"github.com/rdmanet/rdmanet/internal/transport/fabric"
)

// This file tests the parts of a connection, each without the others.

// A heapPool lends as many large slots as it has left.
type heapPool struct{ left int }

func (p *heapPool) Get() ([]byte, uint32, error) { panic("the engine never waits for a large slot") }
func (p *heapPool) Put([]byte)                   { p.left++ }

func (p *heapPool) TryGet() ([]byte, uint32) {
	if p.left == 0 {
		return nil, 0
	}
	p.left--
	return make([]byte, fabric.SlotSize), 1
}

func newTestSender(slots int, limit uint64) *sender {
	tx := &sender{
		batch: new(fabric.Batch), lender: &lender{pool: new(heapPool)},
		free: cutSlots(nil, make([]slot, sendSlots), make([]byte, fabric.RingSize), 1, smallSlot),
	}
	tx.credit.add(slots, smallSlot)
	tx.credit.limit = limit
	return tx
}

// send writes what fits of n bytes as one frame, and returns how many that was.
func (tx *sender) send(n int) int {
	n = min(n, len(tx.reserve(n, false)))
	if tx.commit(n); n > 0 {
		tx.seal(&wire.Header{Type: wire.Data})
	}
	return n
}

func TestSenderKeepsTheLastSlotAndTheLimit(t *testing.T) {
	for _, c := range []struct {
		slots       int
		limit, want uint64
	}{{4, 1 << 20, 300}, {16, 250, 250}} {
		tx := newTestSender(c.slots, c.limit)
		for range 20 {
			tx.send(100)
		}
		if tx.written != c.want {
			t.Errorf("with %d slots and a limit of %d it sent %d bytes, want %d", c.slots, c.limit, tx.written, c.want)
		}
	}
}

func TestSenderRetiresAcrossTheWrapOfItsIDs(t *testing.T) {
	tx := newTestSender(wire.MaxSlots, 1<<20)
	tx.sealed, tx.retired = serialMask-2, serialMask-2
	for range sendSlots {
		tx.send(100)
	}
	sends := tx.batch.Sends
	tx.retire(sends[sendSlots-2].ID)
	tx.retire(sends[0].ID) // overtaken
	if len(tx.free) != sendSlots-1 || tx.sealed-tx.retired != 1 {
		t.Errorf("%d slots are free and %d frames outstanding, want %d and 1", len(tx.free), tx.sealed-tx.retired, sendSlots-1)
	}
}

func newTestReceiver(largeSlots int) *receiver {
	rx := &receiver{
		inbox: inbox{lender: &lender{pool: &heapPool{largeSlots}}, free: cutSlots(nil, make([]slot, recvSlots), make([]byte, fabric.RingSize), 1, smallSlot)},
		size:  ringSize{grownRings: new(atomic.Int32), clock: clock{time.Now()}, smallSlots: recvSlots, mayGrow: true},
		batch: new(fabric.Batch), window: minWindow,
	}
	rx.addCredit(new(wire.Header))
	return rx
}

func (rx *receiver) arrive(t *testing.T, body []byte) {
	frame, _ := rx.nextFrame(wire.HeaderSize + len(body))
	copy(frame[wire.HeaderSize:], body)
	if err := rx.keepFrame(new(wire.Header), len(body)); err != nil {
		t.Fatal(err)
	}
}

func TestReceiverGrantsAgainWhetherOrNotAnyoneReads(t *testing.T) {
	rx := newTestReceiver(0)
	for i := range recvSlots - 1 {
		rx.arrive(t, source[i*10:][:10])
	}
	if rx.grantDue() {
		t.Fatal("a grant is due while the slots hold unread bytes")
	}
	for range spillAfter {
		rx.sweep(false)
	}
	var h wire.Header
	due := rx.grantDue()
	if rx.addCredit(&h); !due || h.Slots != recvSlots-1 || !bytes.Equal(rx.peek(), source[:150]) {
		t.Errorf("due %v, granted %d slots, and kept %d bytes", due, h.Slots, len(rx.peek()))
	}
}

func TestRingKeepsItsSmallSlotsWhileThePoolIsEmpty(t *testing.T) {
	rx := newTestReceiver(0)
	pass := func() {
		for range 4 * recvSlots {
			rx.arrive(t, source[:1])
			rx.size.noteBulk(false)
			rx.dropAll()
			rx.addCredit(new(wire.Header))
		}
	}
	pass()
	for rx.posted.Len() > 1 {
		rx.arrive(t, source[:1])
	}
	rx.dropAll()
	if rx.addCredit(new(wire.Header)); !rx.size.grown || rx.ringBytes() != recvSlots*smallSlot {
		t.Errorf("grown is %v, and the ring has %d bytes", rx.size.grown, rx.ringBytes())
	}
	rx.lender.pool.(*heapPool).left = maxLargeSlots
	if pass(); rx.ringBytes() < minLargeSlots/2*largeSlot {
		t.Errorf("with large slots to be had, the ring has %d bytes", rx.ringBytes())
	}
}

func TestCloserFollowsItsDiagram(t *testing.T) {
	type step = func(*closer)
	begin := func(s closeState) step { return func(cl *closer) { cl.begin(s, 1) } }
	closeWrite := (*closer).closeWrite
	send := func(want wire.Type, wantFlags wire.Flags) step {
		return func(cl *closer) {
			due := cl.frameDue()
			if got, flags := cl.takeFrame(); !due || got != want || flags != wantFlags {
				t.Errorf("due %v, and sent type %d with flags %d; want %d with %d", due, got, flags, want, wantFlags)
			}
		}
	}
	for i, c := range []struct {
		steps []step
		want  closeState
	}{
		{[]step{closeWrite, send(wire.Fin, 0), closeWrite}, finSent},
		{[]step{closeWrite, begin(closeQueued), send(wire.Close, 0)}, closeSent},
		{[]step{closeWrite, send(wire.Fin, 0), begin(shutdownQueued), send(wire.Close, wire.Waiting)}, shutdownSent},
		{[]step{begin(shutdownQueued), begin(closeQueued), send(wire.Close, 0)}, closeSent},
		{[]step{begin(shutdownQueued), send(wire.Close, wire.Waiting), begin(closeQueued)}, closeSent},
		{[]step{begin(shutdownQueued), send(wire.Close, wire.Waiting), begin(resetQueued)}, resetSent},
		{[]step{begin(resetQueued), send(wire.Reset, 0)}, resetSent},
	} {
		var cl closer
		for _, do := range c.steps {
			do(&cl)
		}
		if cl.state != c.want || cl.frameDue() {
			t.Errorf("case %d ends in state %d, want %d", i, cl.state, c.want)
		}
	}
}
