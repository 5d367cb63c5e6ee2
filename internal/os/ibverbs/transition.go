//go:build linux && cgo

package ibverbs

/*
#include <errno.h>
#include "library.h"

// create_qp is ibv_create_qp_ex, which the library has only as an inline function.
static struct rn_ibv_qp *create_qp(struct rn_ibv_context *c, struct rn_ibv_qp_init_attr_ex *a) {
	if (a->comp_mask == RN_IBV_QP_INIT_ATTR_PD)
		return rn_ibv_create_qp(a->pd, a); // the plain attributes are a prefix of these
	const struct verbs_context_end *end = (const struct verbs_context_end *)c - 1;
	int extended = sizeof(void *) == 8 && c->abi_compat == (void *)UINTPTR_MAX;
	if (extended && end->sz >= sizeof *end + sizeof *c && end->create_qp_ex)
		return end->create_qp_ex(c, a);
	errno = EOPNOTSUPP;
	return NULL;
}
*/
import "C"

import (
	"math/bits"
	"unsafe"

	"github.com/rdmanet/rdmanet/internal/os/threads"
)

// This file does for a queue pair without an ID what librdmacm does for the others. It
// goes from RESET through INIT and RTR (ready to receive) to RTS (ready to send). Each
// step sets exactly the attributes that the kernel's qp_state_table requires.

const (
	retryCount    = 6  // rxe takes 7 to mean for ever
	rnrRetryCount = 0  // a send without a receive is a bug, and should be loud
	minRNRTimer   = 12 // 0.64 ms; only a peer that does retry such a send would wait that long
)

func (q *QP) createWithoutID(attr *C.struct_rn_ibv_qp_init_attr_ex) (ok bool, errno error) {
	q.qp, errno = C.create_qp(q.device.c, attr)
	return q.qp != nil, errno
}

// Number returns the number by which a peer addresses q.
func (q *QP) Number() uint32 { return uint32(q.qp.qp_num) }

// Init ties q to a port and a partition, after which receives may be posted.
func (q *QP) Init(port uint8, pkeyIndex uint16) error {
	// These rights reach only the memory that has been registered with them.
	access := C.uint(C.RN_IBV_ACCESS_REMOTE_READ | C.RN_IBV_ACCESS_REMOTE_WRITE)
	if q.device.Limits.Features.Atomics.OK() {
		access |= C.RN_IBV_ACCESS_REMOTE_ATOMIC
	}
	return q.modify(&C.struct_rn_ibv_qp_attr{
		qp_state: C.RN_IBV_QPS_INIT, port_num: C.uint8_t(port), pkey_index: C.uint16_t(pkeyIndex), qp_access_flags: access,
	}, C.RN_IBV_QP_PORT|C.RN_IBV_QP_PKEY_INDEX|C.RN_IBV_QP_ACCESS_FLAGS)
}

// Connect makes q ready to receive and to send, after Init. On RoCE it blocks, for up
// to a second, while the kernel looks for the peer's MAC address.
func (q *QP) Connect(c Connection) error {
	rtr := C.struct_rn_ibv_qp_attr{
		qp_state:           C.RN_IBV_QPS_RTR,
		path_mtu:           C.int(bits.TrailingZeros(uint(c.MTU / 128))),
		dest_qp_num:        C.uint32_t(c.RemoteQP),
		rq_psn:             C.uint32_t(c.ReceivePSN),
		max_dest_rd_atomic: C.uint8_t(c.ReadDepth),
		min_rnr_timer:      minRNRTimer,
		ah_port_num:        C.uint8_t(c.Port),
		dlid:               C.uint16_t(c.RemoteLID),
	}
	if c.GRH {
		rtr.is_global, rtr.sgid_index = 1, C.uint8_t(c.GIDIndex)
		rtr.hop_limit, rtr.traffic_class = C.uint8_t(c.HopLimit), C.uint8_t(c.TrafficClass)
		*(*[16]byte)(unsafe.Pointer(&rtr.dgid)) = c.RemoteGID
	}
	err := q.modify(&rtr, C.RN_IBV_QP_AV|C.RN_IBV_QP_PATH_MTU|C.RN_IBV_QP_DEST_QPN|C.RN_IBV_QP_RQ_PSN|
		C.RN_IBV_QP_MAX_DEST_RD_ATOMIC|C.RN_IBV_QP_MIN_RNR_TIMER)
	if err != nil {
		return err
	}
	return q.modify(&C.struct_rn_ibv_qp_attr{
		qp_state:      C.RN_IBV_QPS_RTS,
		sq_psn:        C.uint32_t(c.SendPSN),
		max_rd_atomic: C.uint8_t(c.ReadDepth),
		timeout:       C.uint8_t(AckExponent(c.AckTimeout)),
		retry_cnt:     retryCount,
		rnr_retry:     rnrRetryCount,
	}, C.RN_IBV_QP_SQ_PSN|C.RN_IBV_QP_MAX_QP_RD_ATOMIC|C.RN_IBV_QP_TIMEOUT|C.RN_IBV_QP_RETRY_CNT|C.RN_IBV_QP_RNR_RETRY)
}

func (q *QP) modify(attr *C.struct_rn_ibv_qp_attr, mask C.int) error {
	limit := threads.Local
	if mask&C.RN_IBV_QP_AV != 0 {
		limit = threads.Remote // on RoCE, the kernel asks the network for the peer's MAC address
	}
	limit.Begin()
	defer limit.End()
	return returned("ibv_modify_qp", C.rn_ibv_modify_qp(q.qp, attr, mask|C.RN_IBV_QP_STATE))
}
