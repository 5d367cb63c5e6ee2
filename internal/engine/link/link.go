// Package link sends and receives messages on one queue pair. It keeps the rule that a
// message may be sent only if the peer has posted a buffer for it, and it knows which
// messages have arrived. It does not look at the frames in them.
//
// A [Link] is a state machine: it never locks or waits. Its owner serialises the calls,
// and passes in the time where that matters.
//
// Some of RDMA's words: to post is to hand the device a work request. A completion is
// its report that one has ended, which a send yields only if it is signalled. An inline
// send is copied while it is posted, and any other is read from its buffer later. When
// a queue pair breaks, the device flushes the outstanding requests: it fails them all.
package link

import (
	"errors"
	"fmt"
	"time"

	"github.com/rdmanet/rdmanet/internal/engine/wire"
	"github.com/rdmanet/rdmanet/internal/transport/fabric"
)

// The geometry of a link. docs/design.md gives the reasons.
const (
	SmallSlot = 2 << 10
	LargeSlot = wire.HeaderSize + wire.FrameHeaderSize + 64<<10

	// A link's own block holds its first receive slots, its send slots, and one slot's
	// worth for the rest of a sendQueue.
	OwnSlots     = fabric.RingSize/SmallSlot - ownSendSlots - 1
	ownSendSlots = 3

	// A card pins its queues, and rounds their sizes up to a power of two.
	sendDepth = fabric.SendDepth - maxProbes // messages in flight
	maxProbes = 4                            // probes in flight
)

// A Kind says what a work request was, which a failed completion shows only in its ID.
// The bits of an ID above the kind are the poller's tag, and those below it a number.
type Kind uint64

// The kinds.
const (
	KindReceive Kind = iota << numberBits
	KindMessage
	KindProbe
	KindOneSided

	numberBits = 14
	numberMask = 1<<numberBits - 1
)

// KindOf returns the kind of the request with that ID.
func KindOf(id uint64) Kind { return Kind(id & (3 << numberBits)) }

// Config describes a link.
type Config struct {
	Endpoint fabric.Endpoint
	Block    []byte // from the endpoint's pool of rings; the link owns it until Release
	Key      uint32 // of Block
	Tag      uint64 // for the IDs of work requests
	Budget   *Budget

	// Tests shrink these to reach the corners quickly.
	Slots    int // wire.MinSlots to OwnSlots
	SlotSize int // wire.MinSlotSize to SmallSlot, and a multiple of 16
}

// A Link is one end of a queue pair.
type Link struct {
	ep    fabric.Endpoint
	info  fabric.Info
	tag   uint64
	up    bool         // between Start and Stop, when work may be posted
	batch fabric.Batch // the work that Post will hand to the device
	block []byte

	hasBorrowed bool // since HasBorrowed was last called

	large  largeSlots
	credit credit
	queue  sendQueue
	ring   ring
	prober prober

	received uint64 // messages
	ackOwed  bool   // the peer has asked to hear of one

	// These are numbers of messages that were sent. The link's own start behind first.
	first        uint64
	confirmed    uint64 // the last that is known to be in the peer's memory
	acknowledged uint64 // the last that the peer's process has taken in

	history history
	stats   Stats
}

// Stats counts a link's calls to its device.
type Stats struct{ Posts, Doorbells uint64 }

// New returns a link with its first receives in its batch.
func New(cfg Config) *Link {
	l := &Link{ep: cfg.Endpoint, info: cfg.Endpoint.Info(), tag: cfg.Tag, block: cfg.Block}
	_, l.large.pool = cfg.Endpoint.Pools()
	sendArea := cfg.Block[OwnSlots*SmallSlot:]
	l.ring.small = newSmallSlots(cfg.Block, cfg.Key, cfg.Slots, cfg.SlotSize)
	l.ring.size.budget, l.ring.size.weight = cfg.Budget, SmallSlot/cfg.SlotSize
	l.queue.small = newSmallSlots(sendArea, cfg.Key, ownSendSlots, SmallSlot)
	rest := sendArea[ownSendSlots*SmallSlot:]
	l.queue.headers = Slot{buf: rest[:fabric.SendDepth*headersSize], key: cfg.Key}
	l.queue.scratch = Slot{buf: rest[fabric.SendDepth*headersSize:], key: cfg.Key, origin: scratch}
	l.ring.retarget()
	l.refill()
	return l
}

// FirstGrant returns the receives that New has queued, which the hello grants.
func (l *Link) FirstGrant() (slots, size int) { return l.ring.takeGrant() }

// Agree takes in the peer's hello.
func (l *Link) Agree(peer wire.Hello) (err error) {
	l.credit.add(peer.Slots, peer.SlotSize)
	l.prober.request, err = l.ep.Probe(peer.Beacon)
	l.prober.request.ID = l.tag | uint64(KindProbe)
	return err
}

// Start lets messages flow, once the handshake has ended with info.
func (l *Link) Start(info fabric.Info) { l.info, l.up = info, true }

// Stop ends all posting. Completions may still be passed in.
func (l *Link) Stop() {
	l.up = false
	l.batch.Recvs, l.batch.Sends = l.batch.Recvs[:0], l.batch.Sends[:0]
}

// Batch returns the work that Post will hand to the device, for one-sided work to join.
func (l *Link) Batch() *fabric.Batch { return &l.batch }

// Stats returns the counts so far.
func (l *Link) Stats() Stats { return l.stats }

// HasBatch reports whether Post has anything to do.
func (l *Link) HasBatch() bool { return len(l.batch.Sends)+len(l.batch.Recvs) > 0 }

// Post hands the batch to the device. It returns the requests that have thereby
// completed, for the caller to handle before it posts again.
func (l *Link) Post() (done []fabric.Completion, err error) {
	b := &l.batch
	l.stats.Posts++
	if len(b.Sends) > 0 {
		l.stats.Doorbells++
	}
	b.Done = b.Done[:0]
	err = l.ep.Post(b)
	b.Recvs, b.Sends = b.Recvs[:0], b.Sends[:0]
	if len(l.queue.inlined) > 0 {
		l.freeInlined()
	}
	return b.Done, err
}

// Receive takes in the message of n bytes that has arrived, and returns its frames. The
// caller then calls Recycle or Hold, even after an error, which is the peer's fault.
func (l *Link) Receive(n int, now time.Duration) (frames []byte, err error) {
	message, recalled := l.ring.arrival(n)
	var h wire.Header
	if frames, err = h.Parse(message); err != nil {
		return nil, err
	}
	l.received++
	l.prober.nudgeAt = 0
	sent := l.queue.sent - l.first
	unacknowledged := uint64(uint32(sent) - h.Received)
	switch {
	case unacknowledged > sent:
		return nil, fmt.Errorf("claim to have received %d of %d messages", h.Received, sent)
	case unacknowledged > wire.MaxSlots && l.history.on:
		return nil, fmt.Errorf("slots are granted again, and %d messages in them not acknowledged", unacknowledged)
	case l.queue.sent-unacknowledged > l.acknowledged:
		l.acknowledge(l.queue.sent - unacknowledged)
	case len(frames) == 0 && h.Slots == 0 && h.Flags&wire.Recall == 0 && !recalled:
		return nil, errors.New("empty message that says nothing")
	}
	if len(frames) > 0 {
		l.ackOwed = l.ackOwed || h.Flags&wire.Ask != 0
		l.noteTraffic(n, h.Flags&wire.Starved != 0, now)
	}
	if h.Slots == 0 && h.Flags&wire.Recall == 0 {
		return frames, nil
	}
	return frames, l.credit.update(&h)
}

func (l *Link) acknowledge(upTo uint64) {
	l.acknowledged = upTo
	l.confirm(upTo)
	if l.history.on {
		l.forget(upTo)
	}
}

// Heard reports whether any message has arrived.
func (l *Link) Heard() bool { return l.received > 0 }

// Sent returns the number of the last message that has been sent.
func (l *Link) Sent() uint64 { return l.queue.sent }

// Confirmed returns that of the last that is known to be in the peer's memory.
func (l *Link) Confirmed() uint64 { return l.confirmed }

func (l *Link) confirm(messages uint64) { l.confirmed = max(l.confirmed, messages) }

// HasOwnWork reports whether AddOwnWork might add anything.
func (l *Link) HasOwnWork() bool {
	return l.ring.grantDue() || l.ring.recallOwed || l.credit.recalled > 0 || l.ackOwed || l.prober.wanted
}

// AddOwnWork adds to the batch what the link needs for itself: messages without frames,
// and a probe. Others have that many reads in flight.
func (l *Link) AddOwnWork(otherReads int, now func() time.Duration) {
	for l.up && l.credit.free() > 0 && l.hasSendSlot() {
		granting := l.ring.grantDue() && l.refill()
		owing := (l.ring.recallOwed || l.credit.recalled > 0 || l.ackOwed) && l.credit.hasSpare()
		if !granting && !owing {
			break
		}
		slot := l.queue.small.take()
		l.send(slot, slot.buf[:wire.HeaderSize], nil, 0)
	}
	if l.up && l.prober.wanted && l.ProbesInFlight() < min(maxProbes, l.info.ReadDepth-otherReads) {
		l.addProbe(now())
	}
}

// Release gives back all memory but the slots on loan, once the device has stopped.
func (l *Link) Release() {
	if l.history.on {
		l.forget(l.queue.sent)
	}
	l.history = history{}
	l.releaseQueue()
	l.releaseRing()
	rings, _ := l.ep.Pools()
	rings.Put(l.block)
	l.block = nil
}

// Released reports whether Release has been called.
func (l *Link) Released() bool { return l.block == nil }
