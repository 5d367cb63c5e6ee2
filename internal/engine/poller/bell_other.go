//go:build !linux

package poller

import (
	"os"
	"syscall"
)

// Other systems have no bells, and leave all turns and wake-ups to Go's scheduler.
type bell struct {
	*os.File
	syscall.RawConn
}

func newBell() *bell { return nil }
func (*bell) ring()  {}
