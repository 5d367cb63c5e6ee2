package link

import (
	"github.com/rdmanet/rdmanet/internal/fifo"
	"github.com/rdmanet/rdmanet/internal/transport/fabric"
)

// A ring is the slots that the peer's messages arrive in: those that are posted, and
// those that are held for a reader. It decides when the peer is granted more.
type ring struct {
	size   ringSize
	small  smallSlots
	target int // how many slots it should have

	posted    fifo.Queue[*Slot] // the device's, in the order of use
	ungranted int               // of those, how many the next message will grant
	held      int

	recallOwed bool // the next message recalls the peer's slots
	recalled   int  // posted slots that have been recalled
}

// retarget is called when the ring's size or its small slots have changed.
func (r *ring) retarget() {
	switch {
	case r.size.shape == large && !r.size.poolEmpty:
		r.target = r.size.largeSlots
	case r.size.shape == wide:
		r.target = min(r.small.total(), fabric.RecvDepth)
	default:
		r.target = r.small.ownCount
	}
}

// grantable is how many slots could be granted now.
func (r *ring) grantable() int { return r.target - r.posted.Len() - r.held }

// worthGranting reports whether a grant would have a useful size. At two slots or more,
// messages that only grant cannot keep each other going.
func (r *ring) worthGranting() bool {
	n := r.grantable()
	return n >= 2 && (n >= r.target>>2 || r.posted.Len() < keptFromBulk)
}

func (r *ring) peerShort() bool { return r.posted.Len() <= r.target>>1 }

// grantDue reports whether slots should be granted even without frames to send.
func (r *ring) grantDue() bool { return r.peerShort() && r.worthGranting() }

// takeGrant returns the slots that are posted and that the peer has yet to hear of.
func (r *ring) takeGrant() (slots, size int) {
	if slots, r.ungranted = r.ungranted, 0; slots > 0 {
		size = len((*r.posted.At(r.posted.Len() - 1)).buf)
	}
	return slots, size
}

// arrival returns the n bytes in the oldest posted slot, and whether it had been recalled.
func (r *ring) arrival(n int) (message []byte, recalled bool) {
	if recalled = r.recalled > 0; recalled {
		r.recalled--
	}
	return (*r.posted.At(0)).buf[:n], recalled
}

// refill posts receives of one size for the next message to grant, and reports whether
// it has any. It is called only when that message follows at once.
func (l *Link) refill() bool {
	r := &l.ring
	if r.ungranted > 0 || !r.worthGranting() {
		return r.ungranted > 0
	}
	if r.size.shape == large {
		l.postLarge(min(r.grantable(), r.size.largeSlots))
		r.size.poolEmpty = r.ungranted == 0
		r.retarget()
	}
	free := len(r.small.own)
	if r.size.shape == wide {
		free = r.small.free()
	}
	if n := min(r.grantable(), free); r.ungranted == 0 && n >= 2 {
		for range n {
			l.postReceive(r.small.take())
		}
	}
	return r.ungranted > 0
}

// postLarge posts up to n large slots, but never just one.
func (l *Link) postLarge(n int) {
	first := l.large.take()
	if first == nil {
		return
	}
	for range n - 1 {
		s := l.large.take()
		if s == nil {
			break
		}
		l.postReceive(s)
	}
	if l.ring.ungranted > 0 {
		l.postReceive(first)
	} else {
		l.large.put(first)
	}
}

func (l *Link) postReceive(s *Slot) {
	l.ring.posted.Push(s)
	l.ring.ungranted++
	l.batch.Recvs = append(l.batch.Recvs, fabric.Recv{})
	r := &l.batch.Recvs[len(l.batch.Recvs)-1]
	r.ID, r.Buf, r.Key = l.tag|uint64(KindReceive), s.buf, s.key
}

// Recycle frees the slot of the message that Receive has returned.
func (l *Link) Recycle() { l.free(l.ring.posted.Pop(), &l.ring.small) }

// Hold keeps that slot, which is large, for a reader. It stays part of the ring, so the
// peer cannot send faster than the readers read. The caller passes it to Unhold.
func (l *Link) Hold() *Slot {
	l.ring.held++
	return l.ring.posted.Pop()
}

// Unhold lets the ring replace a held slot, which is then on loan to the caller.
func (l *Link) Unhold() { l.ring.held-- }

// IsHeldUp reports whether held slots keep the peer from sending bulk.
func (l *Link) IsHeldUp() bool {
	r := &l.ring
	return r.held > 0 && r.posted.Len() <= keptFromBulk && !r.worthGranting()
}

// HasReceives reports whether any receive is posted.
func (l *Link) HasReceives() bool { return l.ring.posted.Len() > 0 }

// RingBytes is the present size of the ring.
func (l *Link) RingBytes() int {
	n := l.ring.held * LargeSlot
	for i := range l.ring.posted.Len() {
		n += len((*l.ring.posted.At(i)).buf)
	}
	return n
}

func (l *Link) releaseRing() {
	for l.HasReceives() {
		l.Recycle()
	}
	l.ring.size.reshape(narrow)
	l.ring.small.shrink(l.large.pool)
}
