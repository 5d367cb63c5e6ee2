package cm

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/rdmanet/rdmanet/internal/os/ibverbs"
	"github.com/rdmanet/rdmanet/internal/transport/fabric"
)

// Two goroutines serve the process from its first ID on: one hands out the
// events of the shared channel, and one looks out for the removal of devices.
// Neither makes a call that waits for a peer.
var events struct {
	mu     sync.Mutex       // guards the rest
	shared *ibverbs.Channel // nil until startEvents has succeeded, and then fixed
	ids    map[ibverbs.Tag]*ID
}

// startEvents opens the channel unless it is open. A failure is not remembered,
// since a device may yet appear.
func startEvents() error {
	events.mu.Lock()
	defer events.mu.Unlock()
	if events.shared != nil {
		return nil
	}
	// Asking first gives a better error, and sooner: librdmacm waits for seconds
	// for a device node to appear.
	if err := Available(); err != nil {
		return err
	}
	shared, err := ibverbs.Open()
	if err != nil {
		return fmt.Errorf("%w: %w", fabric.ErrUnavailable, err)
	}
	events.shared, events.ids = shared, map[ibverbs.Tag]*ID{}
	go dispatchEvents()
	go func() {
		for ibverbs.WaitHotplug() {
			wantSurvey()
			watchSIWListeners() // a wildcard listens on a new device too
		}
	}()
	return nil
}

func track(id *ID) {
	events.mu.Lock()
	defer events.mu.Unlock()
	events.ids[id.tag] = id
}

func untrack(id *ID) {
	events.mu.Lock()
	defer events.mu.Unlock()
	delete(events.ids, id.tag)
}

// tracked returns the ID with that tag, or nil if it has been closed.
func tracked(tag ibverbs.Tag) *ID {
	events.mu.Lock()
	defer events.mu.Unlock()
	return events.ids[tag]
}

func dispatchEvents() {
	for {
		// Waiting fails if memory is short, or if the process has changed its
		// credentials, which disables the channel. No event can reach anyone until
		// that passes.
		err := events.shared.Wait(dispatchAndGoOn)
		endAll(fmt.Errorf("rdma_cm has stopped working: %w", err), func(*ID) bool { return true })
		time.Sleep(100 * time.Millisecond)
	}
}

func dispatchAndGoOn(event ibverbs.Event) (stop bool) {
	dispatch(event)
	return false
}

// dispatch hands an event to its ID. It never blocks.
func dispatch(event ibverbs.Event) {
	id := tracked(event.Tag)
	if event.Kind == ibverbs.ConnectRequest {
		request := newID(event.Request, nil)
		request.peer = Params{event.Data, event.ReadDepth}
		if id == nil || !id.listener.offer(request) {
			inBackground(request.refuse)
		}
		return
	}
	if id == nil {
		return
	}
	switch event.Kind {
	case ibverbs.Other:
	case ibverbs.AddrChange:
		// A connection either survives a failover or times out.
		if id.listener != nil {
			id.addrChanged.Store(true)
			go id.listener.relisten(id)
		}
	case ibverbs.Resolved, ibverbs.Established:
		id.advance(event)
	case ibverbs.DeviceRemoval:
		id.end(ibverbs.ErrRemoved)
		wantSurvey()
	default:
		id.end(eventError(event, id.isEstablished()))
	}
}

// surveyPending says that a survey will begin. One serves a burst of events.
var surveyPending atomic.Bool

func wantSurvey() {
	if !surveyPending.Swap(true) {
		inBackground(func() {
			surveyPending.Store(false)
			endStranded()
		})
	}
}

// endStranded ends the IDs whose device is gone. The kernel tells most of them
// itself, but not a request that awaits its answer, nor a wildcard listener.
func endStranded() {
	stranded, anyLeft := ibverbs.Survey()
	for _, tag := range stranded {
		if id := tracked(tag); id != nil {
			id.end(ibverbs.ErrRemoved)
		}
	}
	if !anyLeft {
		endAll(ibverbs.ErrRemoved, func(id *ID) bool { return id.listener != nil && !id.listener.opts.OutlastDevices })
	}
}

func endAll(err error, match func(*ID) bool) {
	for _, id := range trackedIDs(match) {
		id.end(err)
	}
}

func trackedIDs(match func(*ID) bool) (ids []*ID) {
	events.mu.Lock()
	defer events.mu.Unlock()
	for _, id := range events.ids {
		if match(id) {
			ids = append(ids, id)
		}
	}
	return ids
}

// backgroundCalls bounds the threads that a burst of events can occupy.
var backgroundCalls = make(chan struct{}, 16)

// inBackground runs f, whose calls may be slow on a NIC but wait for no peer.
func inBackground(f func()) {
	go func() {
		backgroundCalls <- struct{}{}
		defer func() { <-backgroundCalls }()
		f()
	}()
}

// InfiniBand's reasons for a rejection.
const (
	rejectTimeout    = 4
	rejectNoListener = 8
	rejectStale      = 10
	rejectMTU        = 26
	rejectByConsumer = 28
)

// eventError is the error of an event that ends an ID.
func eventError(event ibverbs.Event, established bool) error {
	switch event.Kind {
	case ibverbs.Disconnected:
		if event.Status == -int(syscall.ETIMEDOUT) { // an iWARP card's TCP has given up
			return fabric.Failure(syscall.ETIMEDOUT, "the peer's device does not answer")
		}
		return fabric.ErrDisconnected
	case ibverbs.Rejected:
		if established { // the acceptor went before the handshake's last packet came
			return fabric.ErrDisconnected
		}
		return rejection(event)
	case ibverbs.Unreachable:
		return fabric.Failure(syscall.ETIMEDOUT, "the peer's RDMA connection manager does not answer")
	}
	if event.Status >= -1 { // librdmacm's own failures are a bare -1, not EPERM
		return fabric.Failure(syscall.ECONNABORTED, "librdmacm could not set up the connection")
	}
	errno := syscall.Errno(-event.Status)
	switch {
	case event.Kind == ibverbs.RouteError:
		return fabric.Failure(syscall.EHOSTUNREACH, "the fabric has no path to the peer: "+errno.Error())
	case event.Kind == ibverbs.AddrError && (errors.Is(errno, syscall.ETIMEDOUT) || errors.Is(errno, syscall.ENXIO)):
		errno = syscall.EHOSTUNREACH // no neighbour answered
	}
	return os.NewSyscallError("connect", errno)
}

func rejection(event ibverbs.Event) error {
	switch status := event.Status; {
	case status == rejectByConsumer, status < 0: // iWARP's status is an errno
		return &RejectedError{Data: event.Data}
	case status == rejectNoListener:
		return os.NewSyscallError("connect", syscall.ECONNREFUSED)
	case status == rejectTimeout:
		return fabric.Failure(syscall.ECONNABORTED, "the peer gave up on the connection")
	case status == rejectStale:
		return fabric.Failure(syscall.ESTALE, "the peer still knows this queue pair from an earlier connection; dial again")
	case status == rejectMTU:
		return fabric.Failure(syscall.ECONNREFUSED, "the peer's MTU is smaller than this host's")
	default:
		return fabric.Failure(syscall.ECONNREFUSED, fmt.Sprintf("the peer's connection manager gave InfiniBand reason %d", status))
	}
}
