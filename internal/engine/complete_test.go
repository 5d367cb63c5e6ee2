package engine

import (
	"syscall"
	"testing"

	"github.com/rdmanet/rdmanet/internal/transport/fabric"
	"github.com/rdmanet/rdmanet/internal/transport/sim"
)

// A dying peer's device can fail a frame before any disconnect arrives.
func TestOnlyAFrameThatThePeerCouldNotPlaceIsAReset(t *testing.T) {
	for kind, want := range map[uint64]syscall.Errno{idFrame: syscall.ECONNRESET, idProbe: syscall.ECONNABORTED} {
		inRig(t, sim.Config{}, Config{}, func(r *rig) {
			c, _ := r.pair()
			c.mu.Lock()
			c.complete(&fabric.Completion{ID: kind, Err: fabric.ErrPeerFault})
			c.unlock()
			r.want(readToEnd(c), want)
		})
	}
}
