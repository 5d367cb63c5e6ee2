//go:build linux && cgo

package ibverbs

// #include "library.h"
import "C"

import (
	"errors"
	"os"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/rdmanet/rdmanet/internal/os/threads"
)

// A Channel is where the connection manager reports the events of some IDs.
//
// Fetching an event is not only a read. For the answer to a dial, librdmacm moves
// the queue pair through three states, each a command to a NIC's firmware.
type Channel struct {
	c    *C.struct_rn_rdma_event_channel
	file *pollFile

	// fetching is held while an event is fetched and handled. That keeps events in
	// order, and keeps a queue pair from being destroyed while a fetch modifies it.
	fetching sync.Mutex
}

// shared is the channel that Open makes. It is never closed.
var shared *Channel

var lastTag atomic.Uintptr

func newTag() C.uintptr_t { return C.uintptr_t(lastTag.Add(1)) }

// Open returns the channel that IDs use unless they have another. It must
// succeed, once, before anything else is used.
func Open() (*Channel, error) {
	if err := Load(); err != nil {
		return nil, err
	}
	ch, err := NewChannel()
	if err != nil {
		return nil, err
	}
	if hotplug, err = watchChanges(); err != nil {
		ch.Close()
		return nil, err
	}
	shared = ch
	Survey()
	return ch, nil
}

// NewChannel opens another channel. Its owner makes sure that it destroys no
// queue pair of the channel's IDs during Wait.
func NewChannel() (*Channel, error) {
	threads.Local.Begin()
	c, err := C.rn_rdma_create_event_channel()
	threads.Local.End()
	if c == nil {
		return nil, failed("rdma_create_event_channel", err)
	}
	file, err := watch(int(c.fd))
	if err != nil {
		C.rn_rdma_destroy_event_channel(c)
		return nil, err
	}
	return &Channel{c: c, file: file}, nil
}

// Close frees a channel that has no IDs.
func (ch *Channel) Close() {
	ch.file.Close()
	threads.Local.Begin()
	C.rn_rdma_destroy_event_channel(ch.c)
	threads.Local.End()
}

// Interrupt makes Wait return nil, now and until Resume.
func (ch *Channel) Interrupt() { ch.file.interrupt() }

// Resume undoes Interrupt.
func (ch *Channel) Resume() { ch.file.resume() }

// Wait passes events to handle until that returns true, and waits for them in
// Go's poller. handle must not destroy an ID or a queue pair.
func (ch *Channel) Wait(handle func(Event) (stop bool)) error {
	var err error
	waitErr := ch.file.Read(func(uintptr) (stop bool) {
		stop, err = ch.Drain(handle)
		return stop || err != nil
	})
	if waitErr != nil && !errors.Is(waitErr, os.ErrDeadlineExceeded) {
		return waitErr
	}
	return err
}

// Drain is Wait for the events that are already there, and may run beside Wait.
// It reports whether handle asked to stop.
func (ch *Channel) Drain(handle func(Event) (stop bool)) (stop bool, err error) {
	for !stop && err == nil {
		ch.fetching.Lock()
		var event Event
		if event, err = ch.fetch(); err == nil {
			stop = handle(event)
		}
		ch.fetching.Unlock()
	}
	if errors.Is(err, syscall.EAGAIN) {
		return false, nil
	}
	return stop, err
}

var eventKinds = map[C.int]EventKind{
	C.RN_RDMA_CM_EVENT_ADDR_RESOLVED:   Resolved,
	C.RN_RDMA_CM_EVENT_ROUTE_RESOLVED:  Resolved,
	C.RN_RDMA_CM_EVENT_ADDR_ERROR:      AddrError,
	C.RN_RDMA_CM_EVENT_ROUTE_ERROR:     RouteError,
	C.RN_RDMA_CM_EVENT_CONNECT_REQUEST: ConnectRequest,
	C.RN_RDMA_CM_EVENT_CONNECT_ERROR:   ConnectError,
	C.RN_RDMA_CM_EVENT_UNREACHABLE:     Unreachable,
	C.RN_RDMA_CM_EVENT_REJECTED:        Rejected,
	C.RN_RDMA_CM_EVENT_ESTABLISHED:     Established,
	C.RN_RDMA_CM_EVENT_DISCONNECTED:    Disconnected,
	C.RN_RDMA_CM_EVENT_DEVICE_REMOVAL:  DeviceRemoval,
	C.RN_RDMA_CM_EVENT_ADDR_CHANGE:     AddrChange,
}

// fetch takes one event and acknowledges it.
func (ch *Channel) fetch() (Event, error) {
	beginLibraryCall()
	defer endLibraryCall()
	var e *C.struct_rn_rdma_cm_event
	threads.Local.Begin() // for the answer to a dial, librdmacm also gets the queue pair ready
	result, err := C.rn_rdma_get_cm_event(ch.c, &e)
	threads.Local.End()
	if result != 0 {
		return Event{}, failed("rdma_get_cm_event", err)
	}
	// Until then, e and its ID stay valid even if the ID is being destroyed.
	defer C.rn_rdma_ack_cm_event(e)

	event := Event{
		Kind:      eventKinds[e.event],
		Tag:       Tag(e.id.context),
		Status:    int(e.status),
		ReadDepth: int(min(e.conn.initiator_depth, e.conn.responder_resources)),
	}
	if e.conn.private_data != nil {
		event.Data = C.GoBytes(e.conn.private_data, C.int(e.conn.private_data_len))
	}
	if event.Kind == ConnectRequest {
		e.id.context = newTag() // it has inherited the listener's
		event.Request = ID{e.id}
	}
	attach(e.id)
	if event.Kind == DeviceRemoval {
		markRemoved(event.Tag) // though sysfs may show it for a little longer
	}
	return event, nil
}
