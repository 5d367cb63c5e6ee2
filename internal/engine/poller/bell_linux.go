package poller

import (
	"encoding/binary"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// A bell is an eventfd in Go's netpoller. It is never closed.
type bell struct {
	*os.File
	syscall.RawConn
	fd int
}

// newBell returns nil if the process is short of descriptors or memory.
func newBell() *bell {
	fd, err := unix.Eventfd(0, unix.EFD_NONBLOCK|unix.EFD_CLOEXEC)
	if err != nil {
		return nil
	}
	file := os.NewFile(uintptr(fd), "poller")
	if file.SetReadDeadline(time.Time{}) != nil { // the netpoller has not taken it
		file.Close()
		return nil
	}
	raw, _ := file.SyscallConn() // fails only for a nil file
	return &bell{file, raw, fd}
}

var one = binary.NativeEndian.AppendUint64(nil, 1)

// ring makes the bell readable anew. Go waits for edges, and each write is one, so
// the count is never read. The write fails only after 2⁶⁴ of them.
func (b *bell) ring() { _, _ = unix.Write(b.fd, one) }
