package fabrictest

import (
	"sync"

	"github.com/rdmanet/rdmanet/internal/transport/fabric"
)

// idBits is how much of a request's ID is the test's. The bits above hold the
// number of the End that posted it.
const idBits = 44

// A consumer sorts the completions of a queue by the Ends that share it.
type consumer struct {
	queue fabric.CompletionQueue

	polling sync.Mutex // serialises polls; guards poll and every End's done
	poll    fabric.Poll

	mu         sync.Mutex // guards the rest
	ends       map[uint64]*End
	lastNumber uint64
}

func consumerOf(queue fabric.CompletionQueue) *consumer {
	return queue.Consumer(func() fabric.Consumer {
		return &consumer{queue: queue, poll: fabric.Poll{Done: make([]fabric.Completion, 16)}, ends: map[uint64]*End{}}
	}).(*consumer)
}

// add gives e a number that no End of this queue has had.
func (c *consumer) add(e *End) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.lastNumber++
	e.number = c.lastNumber
	c.ends[e.number] = e
}

func (c *consumer) remove(e *End) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.ends, e.number)
}

// Ready implements [fabric.Consumer].
func (c *consumer) Ready() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, e := range c.ends {
		e.wake()
	}
}

// take returns the oldest completion of e. If there is none, the queue is armed.
func (c *consumer) take(e *End) (fabric.Completion, bool) {
	c.polling.Lock()
	defer c.polling.Unlock()
	for more := true; more && len(e.done) == 0; more = len(c.poll.Done) == cap(c.poll.Done) {
		c.poll.Arm = true
		c.queue.Poll(&c.poll)
		c.deliver(c.poll.Done, e)
	}
	if len(e.done) == 0 {
		return fabric.Completion{}, false
	}
	first := e.done[0]
	e.done = e.done[1:]
	return first, true
}

// deliver hands out completions and wakes their Ends, except the caller. It drops
// those of closed Ends. c.polling is held.
func (c *consumer) deliver(completions []fabric.Completion, caller *End) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, done := range completions {
		if e := c.ends[done.ID>>idBits]; e != nil {
			done.ID &= 1<<idBits - 1
			e.done = append(e.done, done)
			if e != caller {
				e.wake()
			}
		}
	}
}
