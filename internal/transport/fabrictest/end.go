package fabrictest

import (
	"context"
	"slices"
	"sync"
	"testing"

	"github.com/rdmanet/rdmanet/internal/os/pages"
	"github.com/rdmanet/rdmanet/internal/transport/fabric"
)

// An End owns an endpoint until the test ends. Several may share a completion
// queue: each sees only its own completions, under the IDs that it gave, which
// must be below 1<<44. A test may also call Post and poll the queue itself.
type End struct {
	fabric.Endpoint

	Ready chan struct{} // gets a value when the armed queue has got a completion
	Down  chan error    // gets the reason why the connection has ended

	t        testing.TB
	consumer *consumer
	number   uint64
	done     []fabric.Completion // polled, and not yet returned by Next

	stop, close sync.Once
	afterStop   []func()
}

// NewEnd takes over ep.
func NewEnd(t testing.TB, ep fabric.Endpoint) *End {
	e := &End{Endpoint: ep, Ready: make(chan struct{}, 1), Down: make(chan error, 1), t: t, consumer: consumerOf(ep.Queue())}
	e.consumer.add(e)
	t.Cleanup(e.Close)
	return e
}

func (e *End) wake() {
	select {
	case e.Ready <- struct{}{}:
	default:
	}
}

// Stop stops the endpoint, unless that has been done.
func (e *End) Stop() { e.stop.Do(e.Endpoint.Stop) }

// Close stops the endpoint, gives back its memory and closes it, unless that has
// been done.
func (e *End) Close() {
	e.close.Do(func() {
		e.Stop()
		e.consumer.remove(e)
		for _, release := range e.afterStop {
			release()
		}
		e.Endpoint.Close()
	})
}

// An Answer is the result of a handshake.
type Answer struct {
	Data []byte
	Err  error
}

// StartHandshake runs the handshake in the background.
func (e *End) StartHandshake(ctx context.Context, data string) <-chan Answer {
	answered := make(chan Answer, 1)
	go func() {
		reply, err := e.Handshake(ctx, []byte(data), func(err error) { e.Down <- err })
		answered <- Answer{reply, err}
	}()
	return answered
}

// Recv posts receives.
func (e *End) Recv(recvs ...fabric.Recv) {
	e.t.Helper()
	recvs = slices.Clone(recvs)
	for i := range recvs {
		recvs[i].ID |= e.number << idBits
	}
	e.post(&fabric.Batch{Recvs: recvs})
}

// Send posts requests to the send queue.
func (e *End) Send(sends ...fabric.Send) {
	e.t.Helper()
	sends = slices.Clone(sends)
	for i := range sends {
		sends[i].ID |= e.number << idBits
	}
	e.post(&fabric.Batch{Sends: sends})
}

func (e *End) post(b *fabric.Batch) {
	e.t.Helper()
	check(e.t, e.Post(b))
	e.consumer.polling.Lock()
	defer e.consumer.polling.Unlock()
	e.consumer.deliver(b.Done, e)
}

// Next returns the next completion, sleeping on the armed queue.
func (e *End) Next() fabric.Completion {
	e.t.Helper()
	for {
		if c, ok := e.consumer.take(e); ok {
			return c
		}
		Receive(e.t, e.Ready, "call of Ready")
	}
}

// Expect takes the next completion, which must be the success of id.
func (e *End) Expect(id uint64) fabric.Completion {
	e.t.Helper()
	c := e.Next()
	if c.ID != id || c.Err != nil {
		e.t.Fatalf("completion %+v, want the success of %d", c, id)
	}
	return c
}

// Do posts s as a signalled request. The next completion must be its success.
func (e *End) Do(s fabric.Send) {
	e.t.Helper()
	s.Signaled = true
	e.Send(s)
	e.Expect(s.ID)
}

// Borrow takes a block from pool until e is closed.
func (e *End) Borrow(pool fabric.Pool) (block []byte, key uint32) {
	e.t.Helper()
	block, key, err := pool.Get()
	check(e.t, err)
	e.afterStop = append(e.afterStop, func() { pool.Put(block) })
	return block, key
}

// A Memory is registered pages. Its Close may be called before the End's.
type Memory struct {
	fabric.Registration
	Bytes []byte
}

// Memory registers size bytes until e is closed.
func (e *End) Memory(size int, access fabric.Access) Memory {
	e.t.Helper()
	mem, err := pages.Map(size)
	check(e.t, err)
	reg, err := e.Register(mem, access)
	check(e.t, err)
	deregister := reg.Close
	reg.Close = sync.OnceValue(func() error {
		defer pages.Unmap(mem) // so that a later touch is a crash
		return deregister()
	})
	e.afterStop = append(e.afterStop, func() { check(e.t, reg.Close()) })
	return Memory{reg, mem}
}
