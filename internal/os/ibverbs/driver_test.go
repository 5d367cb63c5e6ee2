package ibverbs

import (
	"os"
	"testing"

	"github.com/rdmanet/rdmanet/internal/transport/fabric"
)

func TestMemoryOfAnIdleConnection(t *testing.T) {
	if os.Getpagesize() != 4096 {
		t.Skip("the figures are for pages of 4 KiB")
	}
	for driver, wantKiB := range map[Driver]int64{MLX5: 60, IRDMA: 72, ERDMA: 54, RXE: 44, SIW: 44} {
		if got := fabric.RingSize + driver.ConnectionBytes(fabric.UsualDepth, fabric.UsualDepth); got != wantKiB<<10 {
			t.Errorf("driver %d pins %d bytes, want %d KiB", driver, got, wantKiB)
		}
	}
}
