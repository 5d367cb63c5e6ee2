//go:build linux && cgo

package ibverbs

import (
	"runtime"
	"sync"
	"testing"

	"golang.org/x/sys/unix"
)

func TestOneThreadMakesAllLists(t *testing.T) {
	threads := map[int]bool{} // which only that thread uses
	var callers sync.WaitGroup
	for range 8 {
		callers.Go(func() {
			runtime.LockOSThread() // and the thread ends with the goroutine, so each caller has another
			onListingThread(func() { threads[unix.Gettid()] = true })
		})
	}
	if callers.Wait(); len(threads) != 1 {
		t.Errorf("the lists were made on the threads %v", threads)
	}
}
