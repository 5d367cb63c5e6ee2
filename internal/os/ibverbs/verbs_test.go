package ibverbs

import (
	"math"
	"testing"
	"time"
)

func TestAckExponent(t *testing.T) {
	for d, want := range map[time.Duration]uint8{
		1: 1, 4096 << 10: 10, 4096<<10 + 1: 11, 500 * time.Millisecond: 17, math.MaxInt64: 31,
	} {
		if got := AckExponent(d); got != want {
			t.Errorf("AckExponent(%v) = %d, want %d", d, got, want)
		}
	}
}
