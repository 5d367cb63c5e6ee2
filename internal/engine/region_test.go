package engine

import (
	"io"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rdmanet/rdmanet/internal/engine/onesided"
	"github.com/rdmanet/rdmanet/internal/engine/trunk"
	"github.com/rdmanet/rdmanet/internal/transport/fabric"
	"github.com/rdmanet/rdmanet/internal/transport/sim"
)

// No Revoke is sent on a connection that is ending. A region that was then
// withdrawn under the peer's reads would break it, and lose the stream's end.
func TestRegionOutlastsReadsOnAnEndingConnection(t *testing.T) {
	closeConn := func(_ *rig, c *Conn) error { return c.Close() }
	shutdown := func(r *rig, c *Conn) error { return c.Shutdown(r.t.Context()) }
	for name, c := range map[string]struct {
		byOwner bool
		end     func(*rig, *Conn) error
	}{
		"the owner closes": {true, closeConn}, "the owner shuts down": {true, shutdown},
		"the reader closes": {false, closeConn}, "the reader shuts down": {false, shutdown},
	} {
		t.Run(name, func(t *testing.T) {
			network := sim.Config{Rate: 1e9, Delay: time.Millisecond, ReadDepth: 16}
			inRig(t, network, Config{RemoteMemory: true}, func(r *rig) {
				owner, reader := r.pair()
				region, err := onesided.NewRegion(1 << 20)
				r.must(err)
				x, err := owner.runner.memory.Export(region, fabric.RemoteRead)
				r.must(err)
				token := x.Token()
				remote, err := reader.runner.memory.Import(token[:])
				r.must(err)
				var j onesided.Job
				r.must(j.Add(onesided.Op{Kind: fabric.OpRead, Remote: remote, Buf: make([]byte, 1<<20)}))
				j.Start()

				first, second := reader, owner
				if c.byOwner {
					first, second = owner, reader
					r.write(owner, source[:30_000])
				}
				ended, withdrawn := make(chan error, 1), make(chan error, 1)
				go func() { ended <- c.end(r, first) }()
				synctest.Wait()
				if !c.byOwner {
					r.want(readToEnd(owner), io.EOF)
					if reader.readsLeft() > 0 && owner.peerEnd() == trunk.Shutdown {
						t.Error("Shutdown came before the reads had completed")
					}
				}
				go func() { withdrawn <- region.Close() }()
				synctest.Wait()
				r.takes(0, onesided.WithdrawTimeout/2, func() {
					if !c.byOwner {
						r.must(<-withdrawn) // Region.Close does not wait for the owner's own Close
					}
					r.want(readToEnd(second), io.EOF)
					r.must(second.Close())
					r.must(<-ended)
					if c.byOwner {
						r.must(<-withdrawn)
					}
				})
			})
		})
	}
}

func (c *Conn) readsLeft() int {
	c.runner.mu.Lock()
	defer c.runner.mu.Unlock()
	return c.runner.memory.ReadsInFlight()
}

func (c *Conn) peerEnd() trunk.Ending {
	c.runner.mu.Lock()
	defer c.runner.mu.Unlock()
	return c.stream.PeerEnding()
}
