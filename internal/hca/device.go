package hca

import (
	"cmp"
	"errors"
	"maps"
	"runtime"
	"slices"
	"sync"
	"syscall"

	"github.com/rdmanet/rdmanet/internal/fabric"
	"github.com/rdmanet/rdmanet/internal/verbs"
)

// A device has one queue for every processorsPerQueue of GOMAXPROCS, but at
// least one and at most maxQueues.
const (
	processorsPerQueue = 4
	maxQueues          = 8
)

// devices holds those that have endpoints. None can be kept for later: it is
// the endpoints' IDs that keep librdmacm from closing a device.
var devices = struct {
	mu   sync.Mutex // guards open and every device's users; held while one opens or closes
	open map[*verbs.Context]*device
}{open: map[*verbs.Context]*device{}}

// A device is what the endpoints on one RDMA device share.
type device struct {
	*verbs.Device
	shared *domain
	users  int

	queuesMu sync.Mutex // guards queues; held while one is made
	queues   []*queue

	mu        sync.RWMutex // guards the rest
	endpoints map[verbs.Tag]*endpoint
	err       error // why the device is of no more use
}

// acquireDevice returns the device of c, for a caller that holds an ID on it
// until it has called release.
func acquireDevice(c *verbs.Context) (*device, error) {
	if c == nil {
		return nil, fabric.Failure(syscall.ENODEV, "the RDMA device was removed")
	}
	devices.mu.Lock()
	defer devices.mu.Unlock()
	d := devices.open[c]
	if d == nil {
		raw, err := verbs.OpenDevice(c)
		if err != nil {
			return nil, err
		}
		shared, err := newDomain(raw)
		if err != nil {
			raw.Close()
			return nil, err
		}
		d = &device{Device: raw, shared: shared, endpoints: map[verbs.Tag]*endpoint{}}
		devices.open[c] = d
		go d.serveAsync()
	}
	d.users++
	return d, nil
}

func (d *device) release() {
	devices.mu.Lock()
	defer devices.mu.Unlock()
	if d.users--; d.users == 0 {
		delete(devices.open, d.Context)
		for _, q := range d.queues {
			q.close()
		}
		d.shared.close()
		d.Close()
	}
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
	if best == nil || best.endpoints.Load() > 0 && len(d.queues) < min(runtime.GOMAXPROCS(0)/processorsPerQueue, maxQueues) {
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

func (d *device) endpoint(tag verbs.Tag) *endpoint {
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
		case event.Tag == 0:
			d.fail(event.Err)
		case e != nil && event.Err == nil:
			e.currentID().Notify()
		case e != nil:
			e.down(event.Err)
		case event.Err != nil:
			d.failCQ(event.Tag, event.Err)
		}
	}
}

// failCQ ends the connections on the completion queue with that tag, if there
// is one.
func (d *device) failCQ(tag verbs.Tag, err error) {
	d.queuesMu.Lock()
	queues := d.queues
	d.queuesMu.Unlock()
	if !slices.ContainsFunc(queues, func(q *queue) bool { return q.markFailed(tag, err) }) {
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

// fail ends every connection on d. After release there are none.
func (d *device) fail(err error) {
	if !errors.Is(err, syscall.ENODEV) {
		err = fabric.Failure(syscall.ENODEV, "RDMA device "+d.Name()+" was removed or has failed: "+err.Error())
	}
	d.mu.Lock()
	d.err = err
	d.mu.Unlock()
	for _, e := range d.subscribers() {
		e.down(err)
	}
}
