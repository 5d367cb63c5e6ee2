package fabric

import (
	"runtime"
	"sync"
)

// A CompletionQueue collects the completions of one or more endpoints. It does
// not say whose each is, so its consumer must tell that from the ID.
//
// Its methods may be called at any time, even after its last endpoint has been
// closed. If the queue fails, the transport reports its endpoints as down.
type CompletionQueue interface {
	// Poll does what p asks, and never sleeps. The consumer serialises the calls.
	Poll(p *Poll)

	// Consumer returns the queue's only consumer. The first call makes it with
	// create.
	Consumer(create func() Consumer) Consumer
}

// A Poll is a request for completions, and the answer. Its owner reuses it.
type Poll struct {
	// Arm asks for a call of Consumer.Ready when the next completion is added to
	// the queue. The queue is armed before it is read, so none can be missed.
	Arm bool

	// Retries is how many more times the transport may look at an empty queue
	// before it returns. It ignores this if each look is a system call.
	Retries int

	// Done is cut to zero length and filled with completions, up to its
	// capacity. If it comes back short of that, the queue has been emptied.
	Done []Completion
}

// A Completion reports the end of a work request.
type Completion struct {
	ID  uint64
	Len int // of a received message; garbage for other requests and on failure

	// Err is fatal to the connection. It is ErrFlushed if this request was not
	// the cause, and otherwise matches the errno that TCP would give.
	Err error
}

// A Consumer takes the completions of a queue.
type Consumer interface {
	// Ready says that the armed queue got a completion and is no longer armed. It
	// may be spurious. The transport calls it on a goroutine that serves this
	// queue alone and holds no lock, so Ready may go on polling for as long as
	// completions keep coming.
	Ready()
}

// A ConsumerSlot holds the consumer of a queue. Transports embed it in their
// queues. The zero value is empty.
type ConsumerSlot struct {
	mu       sync.Mutex // guards consumer
	consumer Consumer
}

// Consumer implements [CompletionQueue].
func (s *ConsumerSlot) Consumer(create func() Consumer) Consumer {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.consumer == nil {
		s.consumer = create()
	}
	return s.consumer
}

// NotifyConsumer calls the consumer's Ready, if there is a consumer.
func (s *ConsumerSlot) NotifyConsumer() {
	s.mu.Lock()
	consumer := s.consumer
	s.mu.Unlock()
	if consumer != nil {
		consumer.Ready()
	}
}

// QueuesPerDevice is how many completion queues a device has at most, each with its own
// poller: one for every four processors, but at least one and at most eight.
func QueuesPerDevice() int { return max(1, min(runtime.GOMAXPROCS(0)/4, 8)) }
