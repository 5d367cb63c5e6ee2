//go:build linux && cgo

package ibverbs

// #include "datapath.h"
import "C"

import (
	"cmp"
	"syscall"

	"github.com/rdmanet/rdmanet/internal/transport/fabric"
)

// This file turns what a device reports into errors. ECONNRESET tells the caller
// that the peer has left, so no failure of this host may be given that errno.

var callNames = [...]string{
	C.RN_POST_RECV:     "ibv_post_recv",
	C.RN_POST_SEND:     "ibv_post_send",
	C.RN_POLL_CQ:       "ibv_poll_cq",
	C.RN_REQ_NOTIFY_CQ: "ibv_req_notify_cq",
}

// errnoOf returns the errno of a call of the data path, which some providers negate.
func errnoOf(f C.struct_rn_failure) syscall.Errno { return syscall.Errno(max(f.result, -f.result)) }

// describeFailure names a call of the data path and its errno.
func describeFailure(f C.struct_rn_failure) string {
	return callNames[f.call] + ": " + errnoOf(f).Error()
}

var errUnanswered = fabric.Failure(syscall.ETIMEDOUT,
	"the peer's device does not answer: it is unreachable, or the MTUs along the way differ")

// bnxt_re raises the event for an access error when it has run out of retries too. A peer
// that is silent is far more common, and only a timeout lets the connection recover. The
// completion of a request that was really refused still says EACCES.
var errUnansweredOrRefused = fabric.Failure(syscall.ETIMEDOUT,
	"the peer's device does not answer, or one end refused access to its memory; bnxt_re reports both alike")

var statusErrors = map[int]error{
	C.RN_IBV_WC_WR_FLUSH_ERR:      fabric.ErrFlushed,
	C.RN_IBV_WC_RETRY_EXC_ERR:     errUnanswered,
	C.RN_IBV_WC_RESP_TIMEOUT_ERR:  errUnanswered,
	C.RN_IBV_WC_REM_ACCESS_ERR:    fabric.Failure(syscall.EACCES, "the peer refused access to its memory"),
	C.RN_IBV_WC_RNR_RETRY_EXC_ERR: fabric.Failure(syscall.EPROTO, "the peer had no buffer for a message"),
	C.RN_IBV_WC_LOC_LEN_ERR:       fabric.Failure(syscall.EPROTO, "a message was longer than its buffer"),
	C.RN_IBV_WC_BAD_RESP_ERR:      fabric.Failure(syscall.EPROTO, "the peer's device gave a bad response"),
	C.RN_IBV_WC_LOC_PROT_ERR:      fabric.Failure(syscall.EFAULT, "a buffer is not registered with the device"),
	C.RN_IBV_WC_REM_INV_REQ_ERR:   fabric.Failure(syscall.ECONNABORTED, "the peer's device found a request invalid"),
	C.RN_IBV_WC_REM_OP_ERR:        fabric.ErrPeerFault,
	C.RN_IBV_WC_REM_ABORT_ERR:     fabric.Failure(syscall.ECONNABORTED, "the peer's device aborted a request"),
}

// statusError is the error of a completion with that status.
func (d *Device) statusError(status int) error {
	if err := cmp.Or(d.Failure(), statusErrors[status]); err != nil {
		return err
	}
	if status == C.RN_IBV_WC_LOC_QP_OP_ERR {
		return d.queuePairError("the device could not send")
	}
	return fabric.Failure(syscall.ECONNABORTED, "the device reports: "+C.GoString(C.rn_ibv_wc_status_str(C.int(status))))
}

// queuePairError is the error of a queue pair that fails without naming a cause.
// On a card that is a failure of its own, or on irdma a silent peer. siw says it
// when a write to its TCP socket fails, because the peer has closed that.
func (d *Device) queuePairError(detail string) error {
	errno := syscall.ECONNABORTED
	if d.Limits.Driver == SIW {
		errno = syscall.ECONNRESET
	}
	return cmp.Or(d.Failure(), fabric.Failure(errno, detail))
}

// postError is the error of a post that failed with errno.
func (d *Device) postError(errno syscall.Errno, detail string) error {
	if err := d.Failure(); err != nil {
		return err
	}
	// siw refuses work once the connection has ended, where a card would flush it.
	// An event of the connection manager gives the cause.
	if d.iwarp && (errno == syscall.ENOTCONN || errno == syscall.ECONNRESET || errno == syscall.EPIPE) {
		return fabric.ErrFlushed
	}
	// MANA and older releases of bnxt_re refuse work once the queue pair has failed. The
	// completion that told them so gives the cause.
	if errno == syscall.EINVAL && (d.Limits.Driver == MANA || d.Limits.Driver == BNXT) {
		return fabric.ErrFlushed
	}
	return fabric.Failure(syscall.ECONNABORTED, detail)
}
