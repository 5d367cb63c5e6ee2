//go:build (linux || darwin) && !race

package iwarp

import "testing"

// Under the race detector a sync.Pool drops items at random, hence the build tag.
func TestMessagesAllocateNothing(t *testing.T) {
	for _, size := range []int{16, 65552} {
		if n := testing.AllocsPerRun(200, rally(t, size, 1, 0, false)); n != 0 {
			t.Errorf("%v allocations for a round trip of %d bytes", n, size)
		}
	}
}
