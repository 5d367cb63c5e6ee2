package hca

import (
	"errors"
	"fmt"
	"syscall"

	"github.com/rdmanet/rdmanet/internal/transport/fabric"
)

func (e *endpoint) Domain() *fabric.Domain {
	if !e.qp.TakesTail {
		return nil
	}
	return &e.domain.Domain
}

func (e *endpoint) Register(mem []byte, access fabric.Access) (fabric.Registration, error) {
	access, err := e.checkRegistration(mem, access)
	if err != nil {
		return fabric.Registration{}, err
	}
	reg, err := e.domain.register(mem, access)
	return reg, explainRefusedPages(err, access)
}

// RegisterDMABuf adds nothing to PinnedBytes, since the kernel does not count another
// device's memory as locked.
func (e *endpoint) RegisterDMABuf(buf fabric.DMABuf, access fabric.Access) (fabric.Registration, error) {
	access, err := e.checkRegistration(buf.Addrs, access)
	if err != nil {
		return fabric.Registration{}, err
	}
	return e.device.RegisterDMABuf(e.domain.pd, buf, access)
}

// checkRegistration returns the part of access that the device can give.
func (e *endpoint) checkRegistration(mem []byte, access fabric.Access) (fabric.Access, error) {
	if e.domain == e.device.shared && access != fabric.ReadOnly {
		return 0, errors.New("hca: Register on an endpoint that shares its domain")
	}
	if len(mem) == 0 {
		return 0, fabric.Failure(syscall.EINVAL, "no memory to register")
	}
	if !e.device.Limits.Features.Atomics.OK() {
		access &^= fabric.RemoteAtomic
	}
	return access, nil
}

// explainRefusedPages adds the usual causes to the kernel's refusal to pin a mapping.
func explainRefusedPages(err error, access fabric.Access) error {
	const others = "a mapped file has shrunk, or the mapping is of a device"
	switch {
	case errors.Is(err, syscall.EOPNOTSUPP):
		return fmt.Errorf("%w: the kernel will not pin this memory, as for a file on a DAX file system", err)
	case !errors.Is(err, syscall.EFAULT):
		return err
	case access&fabric.ReadOnly == 0:
		return fmt.Errorf("%w: the kernel will not pin this memory for writing: it is a shared mapping of a file on disk (use tmpfs or a memfd), %s", err, others)
	}
	return fmt.Errorf("%w: the kernel will not pin this memory: %s, or Linux is older than 6.2 and the mapping is shared and read-only", err, others)
}
