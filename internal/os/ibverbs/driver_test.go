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
	for driver, wantKiB := range map[Driver]int64{MLX5: 56, IRDMA: 68, ERDMA: 48, MANA: 60, BNXT: 92, RXE: 36, SIW: 36} {
		if got := fabric.RingSize + driver.ConnectionBytes(fabric.SendDepth, fabric.RecvDepth); got != wantKiB<<10 {
			t.Errorf("%v pins %d bytes, want %d KiB", driver, got, wantKiB)
		}
	}
}
