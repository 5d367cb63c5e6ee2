package sim

import (
	"sync"

	"github.com/rdmanet/rdmanet/internal/fifo"
	"github.com/rdmanet/rdmanet/internal/transport/fabric"
)

// A queue is a completion queue. Network.mu guards it.
type queue struct {
	fabric.ConsumerSlot
	net        *Network
	entries    fifo.Queue[entry]
	armed      bool
	paused     bool
	missed     []func() // events to raise again after the pause
	interrupts lane
	notify     func() // the action of interrupts
}

// An entry is a completion, and the room in a send queue that polling it frees.
type entry struct {
	fabric.Completion
	owner *endpoint
	group group
	frees int
}

func newQueue(n *Network) *queue {
	q := &queue{net: n, interrupts: lane{net: n}}
	q.notify = func() { go q.NotifyConsumer() } // the consumer may take as long as it likes
	return q
}

func (n *Network) queueFor(dialer bool) *queue {
	if dialer {
		return n.dialerQueue
	}
	return n.acceptorQueue
}

// Pause stands for a stopped process: the dialers', or the acceptors'. Their device
// works on, but they learn nothing of it until resume is called.
func (n *Network) Pause(dialers bool) (resume func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	q := n.queueFor(dialers)
	q.paused = true
	return func() {
		n.mu.Lock()
		defer n.mu.Unlock()
		q.paused = false
		for _, event := range q.missed {
			event()
		}
		q.missed = nil
		q.interrupt()
	}
}

// push makes a completion visible. Like a device, it interrupts only for one that
// comes after the queue was armed.
func (q *queue) push(e entry) {
	q.entries.Push(e)
	if q.armed {
		q.armed = false
		q.interrupt()
	}
}

func (q *queue) interrupt() { q.interrupts.add(0, q.notify) }

func (q *queue) Poll(p *fabric.Poll) {
	q.net.mu.Lock()
	defer q.net.mu.Unlock()
	q.armed = q.armed || p.Arm
	if q.paused {
		p.Done = p.Done[:0]
		return
	}
	p.Done = p.Done[:min(q.entries.Len(), cap(p.Done))]
	for i := range p.Done {
		e := q.entries.Pop()
		p.Done[i] = e.Completion
		e.owner.inQueue[e.group] -= e.frees
	}
	if early := q.net.cfg.EarlyInterrupt; p.Arm && early != nil && early() {
		q.armed = false
		var interrupt sync.WaitGroup
		interrupt.Go(q.NotifyConsumer)
		q.net.unlocked(interrupt.Wait)
	}
}

// Isolate gives a new endpoint of a Network a completion queue of its own.
func Isolate(ep fabric.Endpoint) {
	e := ep.(*endpoint)
	e.net.mu.Lock()
	defer e.net.mu.Unlock()
	e.queue = newQueue(e.net)
}

// WillInterrupt reports whether the consumer of an endpoint's queue will hear of
// every completion that is there now or comes later, without polling first.
func WillInterrupt(ep fabric.Endpoint) bool {
	e := ep.(*endpoint)
	e.net.mu.Lock()
	defer e.net.mu.Unlock()
	q := e.queue
	return q.armed && q.entries.Len() == 0 || len(q.interrupts.actions) > 0
}
