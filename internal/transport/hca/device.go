package hca

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/rdmanet/rdmanet/internal/os/ibverbs"
	"github.com/rdmanet/rdmanet/internal/os/memlock"
	"github.com/rdmanet/rdmanet/internal/transport/fabric"
)

// A device is what the endpoints on one RDMA device share.
type device struct {
	*ibverbs.Device
	shared *domain
	lease  *lease

	defaultTOS defaultTOS

	queuesMu sync.Mutex // guards queues; held while one is made
	queues   []*queue

	mu        sync.RWMutex // guards the rest
	endpoints map[ibverbs.Tag]*endpoint
	err       error // why the device is of no more use
}

func openDevice(l *lease) (*device, error) {
	raw, err := ibverbs.OpenDevice(l.context)
	if err != nil {
		return nil, err
	}
	if raw.Limits.Driver == ibverbs.SIW {
		memlock.UseSIW()
	}
	shared, err := newDomain(raw)
	if err != nil {
		raw.Close()
		return nil, err
	}
	d := &device{Device: raw, shared: shared, lease: l, endpoints: map[ibverbs.Tag]*endpoint{}}
	go d.serveAsync()
	return d, nil
}

// close frees a device that has no endpoints.
func (d *device) close() {
	for _, q := range d.allQueues() {
		q.close()
	}
	d.shared.close()
	d.Close()
}

func (d *device) allQueues() []*queue {
	d.queuesMu.Lock()
	defer d.queuesMu.Unlock()
	return d.queues
}

// reserve finds room for that many completions of a new endpoint.
func (d *device) reserve(entries int) (reservation, error) {
	q, err := d.joinQueue()
	if err != nil {
		return reservation{}, err
	}
	r, err := q.reserve(entries)
	if err != nil {
		q.endpoints.Add(-1)
	}
	return r, err
}

// joinQueue counts a new endpoint in the queue that has the fewest. It makes
// another queue if none is unused and the device may have more.
func (d *device) joinQueue() (*queue, error) {
	d.queuesMu.Lock()
	defer d.queuesMu.Unlock()
	var best *queue
	for _, q := range d.queues {
		if best == nil || q.endpoints.Load() < best.endpoints.Load() {
			best = q
		}
	}
	if best == nil || best.endpoints.Load() > 0 && len(d.queues) < fabric.QueuesPerDevice() {
		q, err := newQueue(d, len(d.queues)%d.Limits.Vectors)
		switch {
		case err == nil:
			d.queues, best = append(d.queues, q), q
		case best == nil:
			return nil, err
		}
	}
	best.endpoints.Add(1)
	return best, nil
}

// subscribe sends e the events of its queue pair and its completion queue.
func (d *device) subscribe(e *endpoint) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if err := cmp.Or(d.err, e.room.cq.failure()); err != nil {
		return err
	}
	d.endpoints[e.qp.Tag] = e
	return nil
}

func (d *device) unsubscribe(e *endpoint) {
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.endpoints, e.qp.Tag)
}

func (d *device) endpoint(tag ibverbs.Tag) *endpoint {
	d.mu.RLock()
	defer d.mu.RUnlock()
	return d.endpoints[tag]
}

func (d *device) serveAsync() {
	for {
		event, err := d.NextAsync()
		if err != nil {
			d.fail(err)
			return
		}
		switch e := d.endpoint(event.Tag); {
		case event.PortDown != 0:
			d.portDown(event.PortDown)
		case event.Tag == 0:
			d.fail(event.Err)
		case e != nil && event.Err == nil:
			if e.earlyData != nil {
				e.earlyData()
			}
		case e != nil:
			e.down(event.Err)
		case event.Err != nil:
			d.failCQ(event.Tag, event.Err)
		}
	}
}

func (d *device) portDown(port uint8) {
	for _, e := range d.subscribers() {
		if e.port == port && e.watchesPort {
			e.reportDown(fabric.ErrPortDown)
		}
	}
}

// awaitAsyncEvents gives serveAsync up to 100 ms for the events that have been raised.
func (d *device) awaitAsyncEvents() {
	for range 100 {
		if d.Failure() != nil || !d.AsyncPending() {
			return
		}
		time.Sleep(time.Millisecond)
	}
}

// failCQ ends the connections on the completion queue with that tag, if there
// is one.
func (d *device) failCQ(tag ibverbs.Tag, err error) {
	if !slices.ContainsFunc(d.allQueues(), func(q *queue) bool { return q.markFailed(tag, err) }) {
		return
	}
	for _, e := range d.subscribers() {
		if e.room.cq.Tag == tag {
			e.down(err)
		}
	}
}

func (d *device) subscribers() []*endpoint {
	d.mu.RLock()
	defer d.mu.RUnlock()
	return slices.Collect(maps.Values(d.endpoints))
}

// fail ends every connection on d. After close there are none.
func (d *device) fail(err error) {
	if !errors.Is(err, syscall.ENODEV) {
		err = fabric.Failure(syscall.ENODEV, "RDMA device "+d.Name()+" was removed or has failed: "+err.Error())
	}
	d.mu.Lock()
	d.err = err
	d.mu.Unlock()
	d.lease.stopLingering()
	for _, e := range d.subscribers() {
		e.down(err)
	}
}
