package hca

import (
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/rdmanet/rdmanet/internal/os/ibverbs"
	"github.com/rdmanet/rdmanet/internal/os/memlock"
	"github.com/rdmanet/rdmanet/internal/transport/fabric"
)

const (
	// Each new CQ of a queue is twice as large as its largest, within these
	// bounds. A NIC pins the memory, so the first is small. Drivers add one entry
	// and round up to a power of two.
	firstCQSize = 1<<10 - 1
	maxCQSize   = 1<<16 - 1

	// cqShareOfLimit keeps a CQ within that fraction of the limit on locked memory,
	// so that entries for later connections do not take the room of their buffers.
	cqShareOfLimit = 32
)

// A queue is a [fabric.CompletionQueue] that grows with its endpoints. It is
// made of the device's own completion queues, called CQs here, which break all
// their connections if they overrun. So each endpoint reserves an entry in one CQ
// for every request that it can have outstanding.
//
// rxe and siw leave a destroyed queue pair's completions in the CQ. Its entries
// therefore pass through these states before another endpoint can have them:
//
//	free -> reserved -> released -> draining -> free
//
// They are released when the queue pair has been destroyed, draining when a
// poll has begun after that, and free when a poll has then emptied the CQ.
type queue struct {
	set      *ibverbs.CQSet
	released atomic.Bool // some CQ has released entries
	draining bool        // some CQ has draining entries; only Poll uses it

	fabric.ConsumerSlot
	driver    ibverbs.Driver
	maxSize   int          // of a CQ
	endpoints atomic.Int32 // how many have joined and not yet released their entries

	// resizing is held while a CQ is made, resized or destroyed, so that one new CQ
	// serves a burst of endpoints. It is taken before mu.
	resizing sync.Mutex

	mu      sync.Mutex  // guards the rest and the CQs' counts; never held during a call to the device
	cqs     []*cq       // oldest first
	trimmer *time.Timer // runs trim; nil if that is not due
}

// A cq is a CQ with the accounts of its entries.
type cq struct {
	*ibverbs.CQ
	capacity                     int // Size, or less while it is shrunk; changed under both of the queue's locks
	reserved, released, draining int
	peak                         int // the most that were reserved since the last trim

	err atomic.Pointer[error] // why it is of no more use
}

func (c *cq) free() int { return c.capacity - c.reserved - c.released - c.draining }

func (c *cq) failure() error {
	if err := c.err.Load(); err != nil {
		return *err
	}
	return nil
}

// A reservation is an endpoint's entries in a CQ.
type reservation struct {
	queue   *queue
	cq      *cq
	entries int
}

// newQueue returns a queue of d, and starts the goroutine that waits for its
// interrupts.
func newQueue(d *device, vector int) (*queue, error) {
	set, err := d.NewCQSet(vector, d.failCQ)
	if err != nil {
		return nil, err
	}
	q := &queue{set: set, driver: d.Limits.Driver, maxSize: d.Limits.CQSize}
	go func() {
		if err := set.Serve(q.NotifyConsumer); err != nil {
			d.fail(err)
		}
	}()
	return q, nil
}

// close destroys the CQs, which have no queue pairs. Later polls find nothing.
func (q *queue) close() {
	q.resizing.Lock()
	defer q.resizing.Unlock()
	q.set.Close()
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.trimmer != nil {
		q.trimmer.Stop()
	}
	for _, c := range q.cqs {
		pinned.Add(-q.driver.CQBytes(c.capacity))
	}
	q.cqs = nil
}

// Poll implements [fabric.CompletionQueue].
func (q *queue) Poll(p *fabric.Poll) {
	if q.released.Load() {
		q.beginDraining()
	}
	q.set.Poll(p)
	if q.draining && len(p.Done) < cap(p.Done) {
		q.finishDraining()
	}
}

func (q *queue) beginDraining() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.released.Store(false)
	q.draining = true
	for _, c := range q.cqs {
		c.draining, c.released = c.draining+c.released, 0
	}
}

func (q *queue) finishDraining() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.draining = false
	for _, c := range q.cqs {
		c.draining = 0
	}
}

// reserve takes that many entries in one CQ, which it enlarges or makes if all are full.
func (q *queue) reserve(entries int) (reservation, error) {
	if r, ok := q.tryReserve(entries); ok {
		return r, nil
	}
	q.resizing.Lock()
	defer q.resizing.Unlock()
	for more := true; more; more = q.regrow() {
		if r, ok := q.tryReserve(entries); ok {
			return r, nil
		}
	}
	raw, err := q.newCQ(entries)
	if err != nil {
		return reservation{}, err
	}
	c := &cq{CQ: raw, capacity: raw.Size, reserved: entries, peak: entries}
	q.mu.Lock()
	defer q.mu.Unlock()
	q.cqs = append(q.cqs, c)
	q.trimLater(c)
	return reservation{q, c, entries}, nil
}

// tryReserve prefers the oldest CQ, so that the newer ones can fall out of use.
func (q *queue) tryReserve(entries int) (reservation, bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, c := range q.cqs {
		if c.free() >= entries && c.failure() == nil {
			c.reserved += entries
			c.peak = max(c.peak, c.reserved)
			return reservation{q, c, entries}, true
		}
	}
	return reservation{}, false
}

// newCQ makes a CQ of at least need entries. It settles for less than the next
// size where the device refuses that much.
func (q *queue) newCQ(need int) (*ibverbs.CQ, error) {
	if need > q.maxSize {
		return nil, fabric.Failure(syscall.EINVAL, fmt.Sprintf("a completion queue of this device holds %d entries, not %d", q.maxSize, need))
	}
	size := firstCQSize
	q.mu.Lock()
	for _, c := range q.cqs {
		size = max(size, 2*c.capacity+1)
	}
	q.mu.Unlock()
	size = min(size, maxCQSize, q.maxSize)
	if limit, limited := memlock.Limit(); limited {
		for size > need && q.driver.CQBytes(size) > limit/cqShareOfLimit {
			size /= 2
		}
	}
	for ; ; size /= 2 {
		raw, err := q.set.Add(max(size, need))
		if err == nil {
			pinned.Add(q.driver.CQBytes(raw.Size))
			return raw, nil
		}
		if size <= need {
			return nil, explainMemlock(err, q.driver.CQBytes(need))
		}
	}
}

// release gives the entries back, once their queue pair has been destroyed. It
// destroys a CQ that is left unused, unless that is the oldest and still works.
func (r reservation) release() {
	q, c := r.queue, r.cq
	q.mu.Lock()
	c.reserved -= r.entries
	c.released += r.entries
	q.released.Store(true)
	i := slices.Index(q.cqs, c)
	destroy := c.reserved == 0 && (i > 0 || c.failure() != nil)
	if destroy {
		q.cqs = slices.Delete(q.cqs, i, i+1)
	} else {
		q.trimLater(c)
	}
	q.mu.Unlock()
	if destroy {
		q.resizing.Lock()
		q.set.Remove(c.CQ)
		pinned.Add(-q.driver.CQBytes(c.capacity))
		q.resizing.Unlock()
	}
	q.endpoints.Add(-1)
}

// markFailed keeps new endpoints off the CQ with that tag. It reports whether q
// has such a CQ.
func (q *queue) markFailed(tag ibverbs.Tag, err error) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, c := range q.cqs {
		if c.Tag == tag {
			c.err.CompareAndSwap(nil, &err)
			return true
		}
	}
	return false
}
