//go:build linux && cgo

package ibverbs

/*
#include "datapath.h"
*/
import "C"

import (
	"errors"
	"runtime"
	"syscall"

	"github.com/rdmanet/rdmanet/internal/os/threads"
	"github.com/rdmanet/rdmanet/internal/transport/fabric"
)

// A QP is a reliable-connected queue pair.
type QP struct {
	qp *C.struct_rn_ibv_qp

	emptyRead C.int

	device    *Device
	cq        *CQ
	id        ID
	Tag       Tag
	MaxInline int
	TakesTail bool // a send may have two buffers
}

// NewQP makes the queue pair of id, which is on d. Both of its queues report to cq. With
// the zero ID, the caller connects the queue pair itself, by Init and Connect.
func (d *Device) NewQP(id ID, pd PD, cq *CQ, sendDepth, recvDepth int) (*QP, error) {
	tag := newTag()
	q := &QP{device: d, cq: cq, id: id, Tag: Tag(tag), emptyRead: C.int(trusted[d.Limits.Driver].emptyRead)}
	// The device's max_sge is no guide, since it is the lesser of the limits for sends and
	// for receives. A second element takes room that the inline bytes need anyway.
	elements := C.uint32_t(1)
	if d.Limits.Features.Tail.OK() {
		elements = 2
	}
	create := func(inline uint32, listOperations bool) (bool, error) {
		attr := C.struct_rn_ibv_qp_init_attr_ex{
			qp_context: tag, send_cq: cq.c, recv_cq: cq.c, qp_type: C.RN_IBV_QPT_RC,
			comp_mask: C.RN_IBV_QP_INIT_ATTR_PD, pd: pd.c,
			max_send_wr: C.uint32_t(sendDepth), max_send_sge: elements,
			max_recv_wr: C.uint32_t(recvDepth), max_recv_sge: 1,
			max_inline_data: C.uint32_t(inline),
		}
		if listOperations {
			attr.comp_mask |= C.RN_IBV_QP_INIT_ATTR_SEND_OPS_FLAGS
			attr.send_ops_flags = d.operations()
		}
		ok, errno := q.create(&attr)
		if d.Limits.Features.Inline.OK() { // a provider may offer more than was asked for
			q.MaxInline = int(min(uint32(attr.max_inline_data), inlineSizes[0]))
		}
		return ok, errno
	}
	err := d.createWithInline(create)
	if elements == 2 && errors.Is(err, syscall.EINVAL) {
		elements = 1
		err = d.createWithInline(create)
	}
	if err != nil {
		return nil, err
	}
	q.TakesTail = elements == 2
	return q, nil
}

// createWithInline has create make a queue pair with as many inline bytes as d allows.
func (d *Device) createWithInline(create func(size uint32, listOperations bool) (ok bool, errno error)) error {
	if d.Limits.Features.Inline.OK() {
		return d.inline.search(d.Limits.Driver, create)
	}
	if ok, errno := create(0, false); !ok {
		return failed("ibv_create_qp", errno)
	}
	return nil
}

func (q *QP) create(attr *C.struct_rn_ibv_qp_init_attr_ex) (ok bool, errno error) {
	q.device.numbers.RLock()
	defer q.device.numbers.RUnlock()
	threads.Local.Begin()
	defer threads.Local.End()
	if q.id.c == nil {
		return q.createWithoutID(attr)
	}
	result, errno := C.rn_rdma_create_qp_ex(q.id.c, attr)
	q.qp = q.id.c.qp
	return result == 0, errno
}

// operations returns the kinds of work that Post may be given.
func (d *Device) operations() C.uint64_t {
	flags := C.uint64_t(C.RN_IBV_QP_EX_WITH_SEND | C.RN_IBV_QP_EX_WITH_RDMA_WRITE | C.RN_IBV_QP_EX_WITH_RDMA_READ)
	if d.Limits.Features.Atomics.OK() {
		flags |= C.RN_IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP | C.RN_IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD
	}
	return flags
}

// Post posts the work of b in one cgo call, as [fabric.Endpoint] describes.
func (q *QP) Post(b *fabric.Batch) error {
	keepOnHeap(b)
	failure := C.rn_post(address(q.qp), address(b), q.emptyRead)
	runtime.KeepAlive(b)
	if failure.call != 0 {
		return q.device.postError(errnoOf(failure), describeFailure(failure))
	}
	return nil
}

// MoveTo hands a queue pair that never connected to another ID on its device.
func (q *QP) MoveTo(id ID) {
	id.swapQP(q.id.swapQP(nil))
	q.id = id
}

// Flush puts q in the error state, which completes all that is outstanding. It
// can fail only if the device is gone.
func (q *QP) Flush() {
	threads.Local.Begin()
	C.rn_ibv_modify_qp(q.qp, &C.struct_rn_ibv_qp_attr{qp_state: C.RN_IBV_QPS_ERR}, C.RN_IBV_QP_STATE)
	threads.Local.End()
}

// Destroy frees q. Some devices leave its completions in the completion queue.
// On siw it blocks while a Connect is unanswered.
func (q *QP) Destroy() {
	if q.id.c != nil {
		q.id.swapQP(nil)
	}
	if trusted[q.device.Limits.Driver].tidy {
		threads.Remote.Begin()
		q.destroy()
		threads.Remote.End()
	} else {
		q.destroyApart()
	}
}

// destroy fails only for an unplugged NIC, whose queues the kernel has freed.
func (q *QP) destroy() { C.rn_ibv_destroy_qp(q.qp) }
