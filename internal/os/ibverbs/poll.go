//go:build linux && cgo

package ibverbs

import (
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// A pollFile is a descriptor in Go's poller. Its Read calls a function until
// that reports success, parking in between. Close interrupts Read, and waits
// for the function to return.
type pollFile struct {
	syscall.RawConn
	file *os.File
}

func (f *pollFile) Close() { f.file.Close() }

// interrupt makes Read fail with os.ErrDeadlineExceeded until resume, without
// waiting for it. Both can fail only on a closed file, which nobody reads.
func (f *pollFile) interrupt() { _ = f.file.SetReadDeadline(time.Unix(0, 1)) }
func (f *pollFile) resume()    { _ = f.file.SetReadDeadline(time.Time{}) }

// watch makes a library's descriptor non-blocking and gives the poller a
// duplicate, since the library closes its own.
func watch(fd int) (*pollFile, error) {
	if err := unix.SetNonblock(fd, true); err != nil {
		return nil, os.NewSyscallError("fcntl", err)
	}
	dup, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, os.NewSyscallError("fcntl", err)
	}
	return adopt(dup), nil
}

// adopt takes over a non-blocking descriptor.
func adopt(fd int) *pollFile {
	file := os.NewFile(uintptr(fd), "rdma")
	raw, _ := file.SyscallConn() // fails only for a nil file
	return &pollFile{raw, file}
}
