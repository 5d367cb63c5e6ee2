package pages

import (
	"os"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/rdmanet/rdmanet/internal/os/threads"
)

const (
	readWrite = unix.PROT_READ | unix.PROT_WRITE
	anonymous = unix.MAP_PRIVATE | unix.MAP_ANONYMOUS
)

// mapPages does not use unix.Mmap, which remembers each mapping until it is unmapped.
func mapPages(size int) ([]byte, error) {
	threads.Local.Begin()
	start, err := unix.MmapPtr(-1, 0, nil, uintptr(size), readWrite, anonymous)
	threads.Local.End()
	if err != nil {
		return nil, os.NewSyscallError("mmap", err)
	}
	mem := unsafe.Slice((*byte)(start), size)
	// After a fork, copy-on-write could leave the device with the child's pages.
	threads.Local.Begin()
	err = unix.Madvise(mem, unix.MADV_DONTFORK)
	threads.Local.End()
	if err != nil {
		Unmap(mem)
		return nil, os.NewSyscallError("madvise", err)
	}
	return mem, nil
}

func unmap(mem []byte) error {
	threads.Local.Begin()
	defer threads.Local.End()
	return unix.MunmapPtr(unsafe.Pointer(&mem[0]), uintptr(len(mem)))
}

func discard(mem []byte) error {
	// MADV_DONTNEED refuses pages that mlockall has locked.
	if err := unix.Munlock(mem); err != nil {
		return err
	}
	if err := unix.Madvise(mem, unix.MADV_DONTNEED); err != nil {
		return err
	}
	freeTables(mem)
	return nil
}
