package pages

import (
	"runtime/debug"
	"syscall"

	"github.com/rdmanet/rdmanet/internal/transport/fabric"
)

// ErrFault says that memory of the application's could not be touched.
var ErrFault = fabric.Failure(syscall.EFAULT, "a region's memory is gone: its file has shrunk or cannot be read, or it was unmapped")

// Guard calls f. If f touches memory that is gone, which would kill the process with
// SIGBUS or SIGSEGV, f ends there and Guard returns ErrFault.
func Guard(f func()) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		switch r := recover().(type) {
		case nil:
		case interface{ Addr() uintptr }: // which a nil dereference lacks
			err = ErrFault
		default:
			panic(r)
		}
	}()
	f()
	return nil
}
