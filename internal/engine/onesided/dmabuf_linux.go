package onesided

import (
	"fmt"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/rdmanet/rdmanet/internal/os/pages"
	"github.com/rdmanet/rdmanet/internal/transport/fabric"
)

// RegionOfDMABuf returns a region of size bytes at offset in a DMA-BUF. It keeps a
// duplicate of fd until it is closed.
//
// A device knows the bytes by addresses of our choice. The region reserves those and maps
// nothing there, so that it can be sliced like any other, and a touch by the CPU is a fault.
func RegionOfDMABuf(fd int, offset int64, size int) (*Region, error) {
	if err := checkSize(size); err != nil {
		return nil, err
	}
	var stat unix.Stat_t
	if err := unix.Fstat(fd, &stat); err != nil {
		return nil, fmt.Errorf("descriptor %d of a DMA-BUF: %w", fd, err)
	}
	// A DMA-BUF has no file type, or that of a regular file. Only a driver can tell the rest.
	if kind := stat.Mode & unix.S_IFMT; kind != 0 && kind != unix.S_IFREG {
		return nil, fabric.Failure(syscall.EINVAL, fmt.Sprintf("descriptor %d is not a DMA-BUF", fd))
	}
	if offset < 0 || int64(size) > stat.Size-offset {
		return nil, fabric.Failure(syscall.EINVAL, fmt.Sprintf("%d bytes at offset %d are outside the DMA-BUF of %d", size, offset, stat.Size))
	}
	inPage := int(offset % int64(os.Getpagesize()))
	addrs, err := pages.Reserve(inPage + size)
	if err != nil {
		return nil, err
	}
	own, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		pages.Unmap(addrs)
		return nil, os.NewSyscallError("fcntl", err)
	}
	r := newRegion(addrs[inPage:], func() {
		pages.Unmap(addrs)
		_ = unix.Close(own) // nothing was written through it
	})
	r.foreign, r.dmaBuf = true, &fabric.DMABuf{FD: own, Offset: offset, Addrs: r.mem}
	return r, nil
}
