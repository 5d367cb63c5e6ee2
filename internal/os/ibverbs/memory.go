//go:build linux && cgo

package ibverbs

// #include "library.h"
import "C"

import (
	"unsafe"

	"github.com/rdmanet/rdmanet/internal/os/threads"
	"github.com/rdmanet/rdmanet/internal/transport/fabric"
)

// A PD is a protection domain. Memory registered in it can be reached through
// every queue pair in it.
type PD struct{ c unsafe.Pointer }

// NewPD allocates a protection domain.
func (d *Device) NewPD() (PD, error) {
	threads.Local.Begin()
	c, err := C.rn_ibv_alloc_pd(d.c)
	threads.Local.End()
	if c == nil {
		return PD{}, failed("ibv_alloc_pd", err)
	}
	return PD{c}, nil
}

// Close frees a domain that holds nothing.
func (pd PD) Close() {
	threads.Local.Begin()
	defer threads.Local.End()
	C.rn_ibv_dealloc_pd(pd.c)
}

// Register pins mem, which is neither empty nor Go memory.
func (pd PD) Register(mem []byte, access fabric.Access) (fabric.Registration, error) {
	threads.Local.Begin()
	mr, err := C.rn_ibv_reg_mr(pd.c, unsafe.Pointer(&mem[0]), C.size_t(len(mem)), accessFlags(access))
	threads.Local.End()
	if mr == nil {
		return fabric.Registration{}, failed("ibv_reg_mr", err)
	}
	return registration(mr, uint64(address(&mem[0]))), nil
}

func accessFlags(access fabric.Access) (flags C.int) {
	if access&fabric.ReadOnly == 0 {
		flags |= C.RN_IBV_ACCESS_LOCAL_WRITE
	}
	if access&fabric.RemoteRead != 0 {
		flags |= C.RN_IBV_ACCESS_REMOTE_READ
	}
	if access&fabric.RemoteWrite != 0 {
		flags |= C.RN_IBV_ACCESS_REMOTE_WRITE
	}
	if access&fabric.RemoteAtomic != 0 {
		flags |= C.RN_IBV_ACCESS_REMOTE_ATOMIC
	}
	return flags
}

func registration(mr *C.struct_rn_ibv_mr, addr uint64) fabric.Registration {
	return fabric.Registration{
		Key:       uint32(mr.lkey),
		RemoteKey: uint32(mr.rkey),
		Addr:      addr,
		Close: func() error {
			threads.Local.Begin()
			defer threads.Local.End()
			return returned("ibv_dereg_mr", C.rn_ibv_dereg_mr(mr))
		},
	}
}
