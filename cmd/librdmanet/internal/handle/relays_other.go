//go:build !linux

package handle

import (
	"syscall"
	"time"
)

// Relays and gates exist on Linux alone, so no handle has one here.
type (
	relays struct{ onPrivate func(int, bool) }
	relay  struct{}
	gate   struct{}
)

var errNoRelays = failure(syscall.ENOTSUP, "rdmanet_socket needs Linux")

func (*relays) connect(*conn) (int, error)               { return 0, errNoRelays }
func (*relays) listen(*listener) (int, error)            { return 0, errNoRelays }
func (*relays) adopt(int, *callbackQueue) (*conn, error) { return nil, errNoRelays }
func (*relays) busy() bool                               { return false }
func (*relays) sweep()                                   {}

func (*relay) write([]byte, time.Duration) (int, error) { return 0, errNoRelays }
func (*relay) closeWrite() error                        { return errNoRelays }
func (*relay) readFailure() error                       { return errNoRelays }
func (*relay) noteFull()                                {}
func (*relay) release(*conn)                            {}

func (*gate) release() {}
