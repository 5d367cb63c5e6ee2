//go:build linux && cgo

package verbs

// #include "datapath.h"
import "C"

import (
	"syscall"

	"github.com/rdmanet/rdmanet/internal/fabric"
)

var callNames = [...]string{
	C.RN_POST_RECV:     "ibv_post_recv",
	C.RN_POST_SEND:     "ibv_post_send",
	C.RN_POLL_CQ:       "ibv_poll_cq",
	C.RN_REQ_NOTIFY_CQ: "ibv_req_notify_cq",
}

// describeFailure names a call of the data path and its errno, which some
// providers negate.
func describeFailure(f C.struct_rn_failure) string {
	return callNames[f.call] + ": " + syscall.Errno(max(f.result, -f.result)).Error()
}

var errUnanswered = fabric.Failure(syscall.ETIMEDOUT,
	"the peer's device does not answer: it is unreachable, or the MTUs along the way differ")

var statusErrors = map[int]error{
	C.RN_IBV_WC_WR_FLUSH_ERR:      fabric.ErrFlushed,
	C.RN_IBV_WC_RETRY_EXC_ERR:     errUnanswered,
	C.RN_IBV_WC_RESP_TIMEOUT_ERR:  errUnanswered,
	C.RN_IBV_WC_REM_ACCESS_ERR:    fabric.Failure(syscall.EACCES, "the peer refused access to its memory"),
	C.RN_IBV_WC_RNR_RETRY_EXC_ERR: fabric.Failure(syscall.EPROTO, "the peer had no buffer for a message"),
	C.RN_IBV_WC_LOC_LEN_ERR:       fabric.Failure(syscall.EPROTO, "a message was longer than its buffer"),
	C.RN_IBV_WC_BAD_RESP_ERR:      fabric.Failure(syscall.EPROTO, "the peer's device gave a bad response"),
	C.RN_IBV_WC_LOC_PROT_ERR:      fabric.Failure(syscall.EFAULT, "a buffer is not registered with the device"),
	C.RN_IBV_WC_LOC_QP_OP_ERR:     fabric.Failure(syscall.ECONNRESET, "the device could not send"), // siw, whose TCP has ended
	C.RN_IBV_WC_REM_INV_REQ_ERR:   fabric.Failure(syscall.ECONNRESET, "the peer's device found a request invalid"),
	C.RN_IBV_WC_REM_OP_ERR:        fabric.Failure(syscall.ECONNRESET, "the peer's device could not carry out a request"),
	C.RN_IBV_WC_REM_ABORT_ERR:     fabric.Failure(syscall.ECONNRESET, "the peer's device aborted a request"),
}

// statusError is the error of a completion with that status.
func statusError(status int) error {
	if err := statusErrors[status]; err != nil {
		return err
	}
	return fabric.Failure(syscall.ECONNABORTED, "the device reports: "+C.GoString(C.rn_ibv_wc_status_str(C.int(status))))
}
