package engine

import (
	"net"
	"os"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rdmanet/rdmanet/internal/engine/onesided"
	"github.com/rdmanet/rdmanet/internal/transport/fabric"
	"github.com/rdmanet/rdmanet/internal/transport/sim"
)

// withSilentPeer runs test on a connection that nothing but the call under test gives up on.
func withSilentPeer(t *testing.T, test func(r *rig, c, peer *Conn, region *onesided.Region)) {
	inRig(t, sim.Config{Delay: time.Millisecond, ReadDepth: 16}, Config{RemoteMemory: true, KeepAlive: -1}, func(r *rig) {
		c, peer := r.pair()
		region, err := onesided.NewRegion(4096)
		r.must(err)
		test(r, c, peer, region)
	})
}

func TestExportGivesUpAfterTenSeconds(t *testing.T) {
	withSilentPeer(t, func(r *rig, c, _ *Conn, region *onesided.Region) {
		r.net.Cut()
		r.takes(10*time.Second, 10*time.Second+time.Millisecond, func() {
			_, err := c.runner.memory.Export(region, fabric.RemoteRead)
			r.want(err, os.ErrDeadlineExceeded)
			r.must(region.Close())
		})
	})
}

func TestRegionCloseEndsExport(t *testing.T) {
	withSilentPeer(t, func(r *rig, c, _ *Conn, region *onesided.Region) {
		r.net.Cut()
		exported := make(chan error)
		go func() {
			_, err := c.runner.memory.Export(region, fabric.RemoteRead)
			exported <- err
		}()
		synctest.Wait()
		r.takes(0, time.Millisecond, func() {
			r.must(region.Close())
			r.want(<-exported, net.ErrClosed)
		})
	})
}

// A slowStopEndpoint is an iWARP card's, whose peer has died.
type slowStopEndpoint struct{ fabric.Endpoint }

func (e slowStopEndpoint) Stop() {
	time.Sleep(time.Minute)
	e.Endpoint.Stop()
}

func TestRegionCloseDoesNotWaitForASlowDevice(t *testing.T) {
	withSilentPeer(t, func(r *rig, c, peer *Conn, region *onesided.Region) {
		x, err := peer.runner.memory.Export(region, fabric.RemoteWrite)
		r.must(err)
		token := x.Token()
		remote, err := c.runner.memory.Import(token[:])
		r.must(err)
		local, err := onesided.NewRegion(4096)
		r.must(err)
		wrapEndpoint(c, func(ep fabric.Endpoint) slowStopEndpoint { return slowStopEndpoint{ep} })

		r.net.Cut()
		var j onesided.Job
		r.must(j.Add(onesided.Op{Kind: fabric.OpWrite, Remote: remote, Region: local, Buf: local.Bytes()}))
		j.Start()
		r.takes(0, 2*onesided.WithdrawTimeout+time.Millisecond, func() { r.must(local.Close()) })
		r.want(j.Wait(r.t.Context()), net.ErrClosed)
		r.must(region.Close())
	})
}
