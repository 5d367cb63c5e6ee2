//go:build linux && cgo

package ibverbs

// #include "library.h"
import "C"

import (
	"errors"
	"fmt"
	"os"
	"syscall"

	"github.com/rdmanet/rdmanet/internal/transport/fabric"
)

// LoadDMABuf returns nil if libibverbs can register a DMA-BUF. Otherwise its error
// matches [errors.ErrUnsupported].
func LoadDMABuf() error {
	if err := Load(); err != nil {
		return fmt.Errorf("%w: a DMA-BUF needs libibverbs: %w", errors.ErrUnsupported, err)
	}
	if C.rn_has_dmabuf() == 0 {
		return fmt.Errorf("%w: this libibverbs has no ibv_reg_dmabuf_mr, which came with rdma-core 34", errors.ErrUnsupported)
	}
	return nil
}

// RegisterDMABuf makes buf usable in pd, which belongs to d. If the library or the
// driver cannot do that, the error matches [errors.ErrUnsupported].
func (d *Device) RegisterDMABuf(pd PD, buf fabric.DMABuf, access fabric.Access) (fabric.Registration, error) {
	if err := LoadDMABuf(); err != nil {
		return fabric.Registration{}, err
	}
	start := uint64(address(&buf.Addrs[0]))
	mr, err := C.rn_ibv_reg_dmabuf_mr(pd.c, C.uint64_t(buf.Offset), C.size_t(len(buf.Addrs)), C.uint64_t(start), C.int(buf.FD), accessFlags(access))
	if mr == nil {
		return fabric.Registration{}, dmaBufError(d.name, err)
	}
	return registration(mr, start), nil
}

// ProbeDMABuf asks the driver of each device that can be opened whether it can register
// a DMA-BUF. It returns nil or the reason under the device's name.
func ProbeDMABuf() map[string]error {
	answers := map[string]error{}
	if LoadDMABuf() != nil {
		return answers
	}
	_ = eachDevice(func(d *C.struct_rn_ibv_device) { // without a list there are no answers
		c := C.rn_ibv_open_device(d)
		if c == nil {
			return
		}
		defer C.rn_ibv_close_device(c)
		pd := C.rn_ibv_alloc_pd(c)
		if pd == nil {
			return
		}
		defer C.rn_ibv_dealloc_pd(pd)
		// A driver that has the call gets as far as refusing the descriptor.
		name := C.GoString(&d.name[0])
		_, errno := C.rn_ibv_reg_dmabuf_mr(pd, 0, C.size_t(os.Getpagesize()), 0, -1, 0)
		answers[name] = nil
		if err := dmaBufError(name, errno); errors.Is(err, errors.ErrUnsupported) {
			answers[name] = err
		}
	})
	return answers
}

// dmaBufError is the error of an ibv_reg_dmabuf_mr that has failed with errno.
func dmaBufError(device string, errno error) error {
	err := failed("ibv_reg_dmabuf_mr", errno)
	// A kernel that does not know the request at all says EPROTONOSUPPORT.
	if errors.Is(err, syscall.EOPNOTSUPP) || errors.Is(err, syscall.EPROTONOSUPPORT) {
		return fmt.Errorf("%w: the driver of %s cannot register a DMA-BUF (%w)", errors.ErrUnsupported, device, err)
	}
	if errors.Is(err, syscall.EINVAL) {
		return fmt.Errorf("%w: the descriptor is not a DMA-BUF, or %s cannot use it", err, device)
	}
	return err
}
