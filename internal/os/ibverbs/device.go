//go:build linux && cgo

package ibverbs

// #include "datapath.h"
import "C"

import (
	"os"
	"sync"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/rdmanet/rdmanet/internal/transport/fabric"
)

const siwSpacerEntries = 1 << 15 // of 32 bytes

// A Device is a Context that has been prepared for queues.
type Device struct {
	*Context
	Limits Limits

	spacer   *C.struct_rn_ibv_cq // on siw; see OpenDevice
	numbers  sync.RWMutex        // is read-locked while a queue pair is made; see destroyApart
	async    *pollFile
	handling atomic.Bool // NextAsync has taken an event, and has not yet been called again and found none
	failed   atomic.Bool // the device has reported a fatal error
}

// OpenDevice prepares c for queues.
func OpenDevice(c *Context) (*Device, error) {
	var attr C.struct_rn_ibv_device_attr
	if err := returned("ibv_query_device", C.rn_ibv_query_device(c.c, &attr)); err != nil {
		return nil, err
	}
	async, err := watch(int(c.c.async_fd))
	if err != nil {
		return nil, err
	}
	driver, features := identify(c.name, &attr)
	d := &Device{Context: c, async: async, Limits: Limits{
		Driver:     driver,
		Features:   features,
		QueueDepth: int(attr.max_qp_wr),
		CQSize:     int(attr.max_cqe),
		Vectors:    max(1, int(c.c.num_comp_vectors)),
		ReadDepth:  int(min(attr.max_qp_rd_atom, attr.max_qp_init_rd_atom)),
	}}
	if d.Limits.Driver == SIW {
		// The kernel maps each new queue at the lowest free offset, and siw's
		// provider takes the offset 0x90000 for a failure. A queue that is never
		// used covers that offset, so that no other can start there.
		if d.spacer, err = C.rn_ibv_create_cq(c.c, siwSpacerEntries, 0, nil, 0); d.spacer == nil {
			d.Close()
			return nil, failed("ibv_create_cq", err)
		}
	}
	return d, nil
}

// identify returns the driver of the device with that name, and what may be used on it.
func identify(name string, attr *C.struct_rn_ibv_device_attr) (Driver, Features) {
	driver := DriverOf(uint32(attr.vendor_id))
	if attr.vendor_id == 0 { // as MANA's driver says in older kernels
		driver = DriverOnPCI("/sys/class/infiniband/" + name)
	}
	features := driver.Features(loadedRelease())
	if attr.atomic_cap == C.RN_IBV_ATOMIC_NONE {
		features.Atomics = Verdict{WhyNot: "the device has none"}
	}
	return driver, features
}

// Close interrupts NextAsync. All that was made from d has been destroyed.
func (d *Device) Close() {
	d.async.Close()
	if d.spacer != nil {
		C.rn_ibv_destroy_cq(d.spacer)
	}
}

// Failure returns an error that matches ENODEV if d has been removed or has
// failed, and otherwise nil. That is then the true cause of every other error.
func (d *Device) Failure() error {
	select {
	case <-d.removed:
		return ErrRemoved
	default:
	}
	if d.failed.Load() {
		return fabric.Failure(syscall.ENODEV, "RDMA device "+d.name+" has failed or was removed")
	}
	return nil
}

var asyncErrors = map[C.int]error{
	C.RN_IBV_EVENT_COMM_EST:      nil,
	C.RN_IBV_EVENT_CQ_ERR:        fabric.Failure(syscall.ECONNABORTED, "the completion queue failed"),
	C.RN_IBV_EVENT_QP_ACCESS_ERR: fabric.Failure(syscall.EACCES, "one end tried to reach memory that the other does not offer"),
}

// AsyncPending reports whether the caller of NextAsync has yet to deal with an event
// that the device has raised.
func (d *Device) AsyncPending() bool {
	waiting := false
	_ = d.async.Control(func(fd uintptr) { // it fails only after Close
		n, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
		waiting = n > 0
	})
	return waiting || d.handling.Load()
}

// NextAsync waits in Go's poller for an event that matters to connections. It
// is for one goroutine. An error is final.
func (d *Device) NextAsync() (AsyncEvent, error) {
	for {
		var e C.struct_rn_event
		err := d.async.Read(func(uintptr) bool {
			d.handling.Store(true)
			e = C.rn_next_async_event(address(d.c))
			found := syscall.Errno(e.error) != syscall.EAGAIN
			d.handling.Store(found)
			return found
		})
		if err != nil {
			return AsyncEvent{}, err
		}
		if e.error != 0 {
			return AsyncEvent{}, os.NewSyscallError("ibv_get_async_event", syscall.Errno(e.error))
		}
		switch e._type {
		case C.RN_IBV_EVENT_PORT_ACTIVE, C.RN_IBV_EVENT_GID_CHANGE, C.RN_IBV_EVENT_LID_CHANGE, C.RN_IBV_EVENT_PKEY_CHANGE:
			CountChange()
		case C.RN_IBV_EVENT_PORT_ERR:
			CountChange()
			return AsyncEvent{PortDown: max(1, uint8(e.port))}, nil
		case C.RN_IBV_EVENT_DEVICE_FATAL:
			d.failed.Store(true)
			return AsyncEvent{Err: d.Failure()}, nil
		}
		if (e._type == C.RN_IBV_EVENT_QP_FATAL || e._type == C.RN_IBV_EVENT_QP_REQ_ERR) && e.tag != 0 {
			return AsyncEvent{Tag: Tag(e.tag), Err: d.queuePairError("the queue pair failed")}, nil
		}
		if e._type == C.RN_IBV_EVENT_QP_ACCESS_ERR && e.tag != 0 && d.Limits.Driver == BNXT {
			return AsyncEvent{Tag: Tag(e.tag), Err: errUnansweredOrRefused}, nil
		}
		if cause, ok := asyncErrors[e._type]; ok && e.tag != 0 {
			return AsyncEvent{Tag: Tag(e.tag), Err: cause}, nil
		}
	}
}
