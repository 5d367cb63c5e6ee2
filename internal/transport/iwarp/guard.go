package iwarp

import (
	"errors"
	"syscall"

	"github.com/rdmanet/rdmanet/internal/os/pages"
)

// guarded runs f, which may touch regions. Their memory can be the application's, such
// as a mapped file that has shrunk. A fault in it ends the stream. e.mu is held.
func (e *endpoint) guarded(f func()) {
	if len(e.regions) == 0 {
		f()
	} else if err := pages.Guard(f); err != nil {
		e.end(err)
	}
}

// guardedIO is guarded for a read or a write of the socket, where the kernel may be
// the one to meet the fault.
func (e *endpoint) guardedIO(call func() (int, error)) (n int, err error) {
	e.guarded(func() { n, err = call() })
	if errors.Is(err, syscall.EFAULT) {
		e.end(pages.ErrFault)
	}
	return n, err
}
