//go:build linux && cgo

package ibverbs

// #include "datapath.h"
import "C"

import (
	"unsafe"

	"github.com/rdmanet/rdmanet/internal/transport/fabric"
)

// The data path hands Go's own structs to C, which saves a copy. C gets their
// addresses as integers, since cgo would otherwise search them for pointers on
// every call. That is sound because they are on the heap, where nothing moves,
// because they are kept alive, and because C neither keeps nor writes a pointer.

func address[T any](p *T) C.uintptr_t { return C.uintptr_t(uintptr(unsafe.Pointer(p))) }

// keepOnHeap makes the compiler allocate *p, and all that it points to, on the
// heap rather than on a stack, which may move.
func keepOnHeap[T any](p *T) {
	if never {
		escaped = p
	}
}

var (
	never   bool
	escaped any
)

// This compiles only if datapath.h agrees with package fabric: a difference is
// an index out of range, or overflows.
func _() {
	var (
		same [1]struct{}
		r    fabric.Recv
		cr   C.struct_rn_recv
		s    fabric.Send
		cs   C.struct_rn_send
		c    fabric.Completion
		cc   C.struct_rn_completion
		b    fabric.Batch
		cb   C.struct_rn_batch
	)
	_ = same[unsafe.Sizeof(r)-unsafe.Sizeof(cr)]
	_ = same[unsafe.Offsetof(r.ID)-unsafe.Offsetof(cr.id)]
	_ = same[unsafe.Offsetof(r.Buf)-unsafe.Offsetof(cr.buf)]
	_ = same[unsafe.Offsetof(r.Key)-unsafe.Offsetof(cr.key)]

	_ = same[unsafe.Sizeof(s)-unsafe.Sizeof(cs)]
	_ = same[unsafe.Offsetof(s.ID)-unsafe.Offsetof(cs.id)]
	_ = same[unsafe.Offsetof(s.Buf)-unsafe.Offsetof(cs.buf)]
	_ = same[unsafe.Offsetof(s.Key)-unsafe.Offsetof(cs.key)]
	_ = same[unsafe.Offsetof(s.Op)-unsafe.Offsetof(cs.op)]
	_ = same[unsafe.Offsetof(s.Signaled)-unsafe.Offsetof(cs.signaled)]
	_ = same[unsafe.Offsetof(s.Inline)-unsafe.Offsetof(cs.inlined)]
	_ = same[unsafe.Offsetof(s.Tail)-unsafe.Offsetof(cs.tail)]
	_ = same[unsafe.Offsetof(s.TailKey)-unsafe.Offsetof(cs.tail_key)]
	_ = same[unsafe.Offsetof(s.RemoteKey)-unsafe.Offsetof(cs.remote_key)]
	_ = same[unsafe.Offsetof(s.Addr)-unsafe.Offsetof(cs.addr)]
	_ = same[unsafe.Offsetof(s.Operand)-unsafe.Offsetof(cs.operand)]
	_ = same[unsafe.Offsetof(s.Swap)-unsafe.Offsetof(cs.swap)]

	_ = same[unsafe.Sizeof(c)-unsafe.Sizeof(cc)]
	_ = same[unsafe.Offsetof(c.ID)-unsafe.Offsetof(cc.id)]
	_ = same[unsafe.Offsetof(c.Len)-unsafe.Offsetof(cc.len)]

	_ = same[unsafe.Offsetof(b.Recvs)-unsafe.Offsetof(cb.recvs)]
	_ = same[unsafe.Offsetof(b.Sends)-unsafe.Offsetof(cb.sends)]

	_ = same[fabric.OpSend-C.RN_OP_SEND]
	_ = same[fabric.OpWrite-C.RN_OP_WRITE]
	_ = same[fabric.OpRead-C.RN_OP_READ]
	_ = same[fabric.OpFetchAdd-C.RN_OP_FETCH_ADD]
	_ = same[fabric.OpCompareSwap-C.RN_OP_COMPARE_SWAP]

	_ = same[readFirst-C.RN_READ_FIRST]
	_ = same[readBare-C.RN_READ_BARE]
	_ = same[readPadded-C.RN_READ_PADDED]
}
