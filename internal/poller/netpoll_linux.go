package poller

import (
	"encoding/binary"
	"os"
	"runtime"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// A netpollTurn is an eventfd in Go's netpoller. A goroutine that signals it and
// then waits for it runs again as soon as Go has looked at all sockets.
type netpollTurn struct {
	raw       syscall.RawConn
	step      func(fd uintptr) bool
	signalled bool // guarded by raw's own lock for readers
}

// sharedTurn is nil if the process was out of descriptors. It is never closed.
var sharedTurn = sync.OnceValue(func() *netpollTurn {
	fd, err := unix.Eventfd(0, unix.EFD_NONBLOCK|unix.EFD_CLOEXEC)
	if err != nil {
		return nil
	}
	t := new(netpollTurn)
	t.raw, _ = os.NewFile(uintptr(fd), "poller").SyscallConn() // fails only for a nil file
	one := binary.NativeEndian.AppendUint64(nil, 1)
	t.step = func(fd uintptr) bool {
		// Go waits for edges, and each write is one, so the count is never read.
		if t.signalled = !t.signalled; t.signalled {
			_, err := unix.Write(int(fd), one)
			t.signalled = err == nil
		}
		return !t.signalled
	}
	return t
})

// prepareNetpollTurns opens the descriptor that yieldToNetpoller needs.
func prepareNetpollTurns() { sharedTurn() }

// yieldToNetpoller returns once Go has looked for sockets that are ready.
func yieldToNetpoller() {
	if t := sharedTurn(); t == nil || t.raw.Read(t.step) != nil {
		runtime.Gosched()
	}
}
