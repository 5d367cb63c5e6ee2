package threads

import (
	"os"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func count(t *testing.T) int {
	tasks, err := os.ReadDir("/proc/self/task")
	if err != nil {
		t.Fatal(err)
	}
	return len(tasks)
}

func TestSleepingCallsStartNoThreadAfterReserve(t *testing.T) {
	Reserve()
	before := count(t)
	var calls sync.WaitGroup
	for i := range 4 * before {
		limit := []Limit{Local, Remote}[i%2]
		calls.Go(func() {
			limit.Begin()
			defer limit.End()
			_ = unix.Nanosleep(&unix.Timespec{Nsec: int64(50 * time.Millisecond)}, nil) // a signal only shortens it
		})
	}
	calls.Wait()
	if after := count(t); after != before {
		t.Errorf("the process went from %d threads to %d", before, after)
	}
}
