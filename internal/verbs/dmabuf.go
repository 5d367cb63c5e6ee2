//go:build linux && cgo

package verbs

// #include "library.h"
import "C"

import (
	"errors"
	"fmt"
	"syscall"

	"github.com/rdmanet/rdmanet/internal/fabric"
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

// dmaBufError is the error of an ibv_reg_dmabuf_mr that has failed with errno.
func dmaBufError(device string, errno error) error {
	err := failed("ibv_reg_dmabuf_mr", errno)
	// A kernel that does not know the request at all says EPROTONOSUPPORT.
	if errors.Is(err, syscall.EOPNOTSUPP) || errors.Is(err, syscall.EPROTONOSUPPORT) {
		return fmt.Errorf("%w: the driver of %s cannot register a DMA-BUF (%w)", errors.ErrUnsupported, device, err)
	}
	return err
}
