package engine

import (
	"syscall"
	"testing"

	"github.com/rdmanet/rdmanet/internal/engine/link"
	"github.com/rdmanet/rdmanet/internal/transport/fabric"
	"github.com/rdmanet/rdmanet/internal/transport/sim"
)

// A dying peer's device can fail a message before any disconnect arrives.
func TestOnlyAMessageThatThePeerCouldNotPlaceIsAReset(t *testing.T) {
	for kind, want := range map[link.Kind]syscall.Errno{link.KindMessage: syscall.ECONNRESET, link.KindProbe: syscall.ECONNABORTED} {
		inRig(t, sim.Config{}, withoutRecovery, func(r *rig) {
			c, _ := r.pair()
			c.runner.mu.Lock()
			c.runner.ep.requestFailed(&fabric.Completion{ID: uint64(kind), Err: fabric.ErrPeerFault})
			c.runner.unlock()
			r.want(readToEnd(c), want)
		})
	}
}
