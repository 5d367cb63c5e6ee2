//go:build linux && cgo

package ibverbs

import (
	"runtime"
	"sync"
)

// libibverbs allocates a device's record on the thread that first lists the device, and malloc
// gives threads heaps that may be far apart. librdmacm 44 sorts the records by the low 32 bits
// of the difference of their addresses. If a device is added and two records are over 2 GiB
// apart, it can therefore take a working device for a removed one, for the rest of the
// process's life. So one thread makes all our lists, and we make one when a device appears.

// listingThread starts that thread, and returns the channel on which it takes its work.
var listingThread = sync.OnceValue(func() chan<- func() {
	work := make(chan func())
	go func() {
		runtime.LockOSThread()
		for f := range work {
			f()
		}
	}()
	return work
})

// onListingThread runs f there, and waits for it.
func onListingThread(f func()) {
	done := make(chan struct{})
	listingThread() <- func() {
		defer close(done)
		f()
	}
	<-done
}
