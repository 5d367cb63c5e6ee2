//go:build linux && cgo

package ibverbs

/*
#cgo nocallback rn_next_completion_event
#include "datapath.h"
*/
import "C"

import (
	"errors"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"unsafe"

	"github.com/rdmanet/rdmanet/internal/os/threads"
	"github.com/rdmanet/rdmanet/internal/transport/fabric"
)

// A CQ is a completion queue of the device, and a member of a CQSet.
type CQ struct {
	Tag  Tag
	Size int // entries, when it was made

	c   *C.struct_rn_ibv_cq
	set *CQSet

	// armed is set before the queue is armed, and cleared once the resulting event
	// has been fetched. While it is set, an event is on its way or will be.
	armed atomic.Bool
}

// A CQSet is a completion channel and the queues that report to it, which are
// polled and armed as one. Poll and Serve may run beside any call.
type CQSet struct {
	// polling is held during each Poll, and guards the next four fields.
	polling sync.Mutex
	polled  []C.struct_rn_cq
	members []*CQ             // in the order of polled
	first   int               // the index at which the last Poll began
	taken   []takenCompletion // by destroyApart, for Poll to return first

	device    *Device
	vector    int
	onFailure func(Tag, error)
	file      *pollFile // of channel; Serve closes it

	fetching sync.Mutex                    // held while an event is fetched; guards the rest
	channel  *C.struct_rn_ibv_comp_channel // nil after Close
	byTag    map[Tag]*CQ                   // every queue that can have an event in the channel
}

// NewCQSet returns an empty set whose queues interrupt on the given vector. Its
// owner must call Serve. If a queue cannot be polled or armed, onFailure is
// called with its tag, on a new goroutine.
func (d *Device) NewCQSet(vector int, onFailure func(Tag, error)) (*CQSet, error) {
	ch, err := C.rn_ibv_create_comp_channel(d.c)
	if ch == nil {
		return nil, failed("ibv_create_comp_channel", err)
	}
	file, err := watch(int(ch.fd))
	if err != nil {
		C.rn_ibv_destroy_comp_channel(ch)
		return nil, err
	}
	return &CQSet{device: d, vector: vector, onFailure: onFailure, file: file, channel: ch, byTag: map[Tag]*CQ{}}, nil
}

// Add makes a queue with room for size entries. It starts out armed, since the
// set's consumer may be asleep and rely on that.
func (s *CQSet) Add(size int) (*CQ, error) {
	tag := newTag()
	threads.Local.Begin()
	c, err := C.rn_ibv_create_cq(s.device.c, C.int(size), tag, s.channel, C.int(s.vector))
	threads.Local.End()
	if c == nil {
		return nil, failed("ibv_create_cq", err)
	}
	cq := &CQ{Tag: Tag(tag), Size: size, c: c, set: s}
	cq.armed.Store(true)
	if err := returned("ibv_req_notify_cq", C.rn_arm(c)); err != nil {
		C.rn_ibv_destroy_cq(c)
		return nil, err
	}
	s.fetching.Lock()
	s.byTag[cq.Tag] = cq
	s.fetching.Unlock()

	s.polling.Lock()
	s.polled = append(s.polled, C.struct_rn_cq{cq: c})
	s.members = append(s.members, cq)
	s.polling.Unlock()
	return cq, nil
}

// Resize gives a queue room for size entries, and keeps its completions. If it fails,
// the queue is unchanged. It must not run beside the queue's Remove.
func (s *CQSet) Resize(cq *CQ, size int) error {
	// A provider holds the queue's spinlock during the firmware command, so a Poll
	// would otherwise spin for that long.
	s.polling.Lock()
	defer s.polling.Unlock()
	return returned("ibv_resize_cq", C.rn_ibv_resize_cq(cq.c, C.int(size)))
}

// Remove destroys a queue that has no queue pairs, and drops its completions.
func (s *CQSet) Remove(cq *CQ) {
	s.polling.Lock()
	i := slices.Index(s.members, cq)
	s.polled = slices.Delete(s.polled, i, i+1)
	s.members = slices.Delete(s.members, i, i+1)
	s.polling.Unlock()

	// This also takes the queue's events out of the channel. It fails only for an
	// unplugged NIC, whose queues the kernel has freed.
	threads.Local.Begin()
	C.rn_ibv_destroy_cq(cq.c)
	threads.Local.End()

	s.fetching.Lock()
	delete(s.byTag, cq.Tag)
	s.fetching.Unlock()
}

// Poll does what p asks in one cgo call, as [fabric.CompletionQueue] describes.
func (s *CQSet) Poll(p *fabric.Poll) {
	keepOnHeap(p)
	s.polling.Lock()
	if p.Arm {
		for i, cq := range s.members {
			if !cq.armed.Swap(true) {
				s.polled[i].arm = 1
			}
		}
	}
	// Each call begins with another queue, so that a busy one cannot starve the rest.
	if s.first++; s.first >= len(s.polled) {
		s.first = 0
	}
	room, retries, n := p.Done[:cap(p.Done)], p.Retries, 0
	if len(s.taken) > 0 {
		n, retries = s.deliverTaken(room), 0
	}
	out := C.rn_poll(address(unsafe.SliceData(s.polled)), C.int(len(s.polled)), C.int(s.first),
		address(unsafe.SliceData(room[n:])), C.int(len(room)-n), C.int(retries))
	if out.failed != 0 {
		s.reportFailures()
	}
	s.polling.Unlock()

	p.Done = room[:n+int(out.done)]
	for i := range p.Done {
		c := &p.Done[i]
		c.Err = nil
		if c.Len < 0 {
			c.Len, c.Err = 0, s.device.statusError(-c.Len)
		}
	}
}

// reportFailures calls onFailure for each failed queue. s.polling is held.
func (s *CQSet) reportFailures() {
	for i, q := range s.polled {
		if q.failure.call != 0 {
			go s.onFailure(s.members[i].Tag, fabric.Failure(syscall.ECONNABORTED, describeFailure(q.failure)))
		}
	}
}

// Serve waits in Go's poller, and calls notify whenever an armed queue has got
// a completion. It returns nil after Close, or else why no more events can come.
func (s *CQSet) Serve(notify func()) error {
	defer s.file.Close()
	// Go's poller forgets that a descriptor was ready when a Read begins, so each
	// new Read would have to try the channel once more. Staying inside one Read
	// saves that system call.
	var err error
	waitErr := s.file.Read(func(uintptr) (stop bool) {
		var fetched bool
		if fetched, err = s.fetchEvents(); fetched {
			notify()
		}
		return err != nil
	})
	if err == nil && !errors.Is(waitErr, os.ErrDeadlineExceeded) {
		return waitErr
	}
	return err
}

// fetchEvents empties the channel, and reports whether it held an event.
func (s *CQSet) fetchEvents() (fetched bool, err error) {
	s.fetching.Lock()
	defer s.fetching.Unlock()
	for s.channel != nil {
		e := C.rn_next_completion_event(address(s.channel))
		if errno := syscall.Errno(e.error); errno == syscall.EAGAIN {
			break
		} else if errno != 0 {
			return fetched, os.NewSyscallError("ibv_get_cq_event", errno)
		}
		fetched = true
		if cq := s.byTag[Tag(e.tag)]; cq != nil {
			cq.armed.Store(false)
		}
		// A queue is armed again only after its event has been fetched, so with
		// one queue the channel is now empty. But cxgb4, one of the other drivers, also
		// raises events on a queue that is not armed.
		if len(s.byTag) == 1 && s.device.Limits.Driver != OtherDriver {
			break
		}
	}
	return fetched, nil
}

// Close destroys the queues, which have no queue pairs, and the channel. It makes
// Serve return, but does not wait for a call of its notify to end.
func (s *CQSet) Close() {
	for len(s.members) > 0 {
		s.Remove(s.members[0])
	}
	s.polling.Lock()
	s.taken = nil
	s.polling.Unlock()
	s.fetching.Lock()
	ch := s.channel
	s.channel = nil
	s.fetching.Unlock()
	s.file.interrupt()
	if fd := ch.fd; C.rn_ibv_destroy_comp_channel(ch) != 0 {
		syscall.Close(int(fd)) // an unplugged NIC refused to destroy a queue
	}
}
