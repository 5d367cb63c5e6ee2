package engine

import (
	"errors"
	"net"

	"github.com/rdmanet/rdmanet/internal/engine/onesided"
)

// This file holds what the applications of TestSimulation do with WriteRegion.

var errRegionWithdrawn = errors.New("the region was closed under a write")

// regionWriter returns a way of writing that goes through a's region. It overwrites the
// bytes as soon as WriteRegion returns, so the peer reads wrong ones if the device still
// had them then.
func (w *world) regionWriter(a *actor) func(*Conn, []byte) (int64, error) {
	const mostOffset = 100
	if a.region == nil {
		var err error
		if a.region, err = onesided.NewRegion(mostOffset + mostAtOnce); err != nil {
			w.failf("NewRegion: %v", err)
		}
	}
	region, off := a.region, w.rng.IntN(mostOffset)
	return func(c *Conn, p []byte) (int64, error) {
		mem := region.Bytes()[off:][:len(p)]
		copy(mem, p)
		n, err := c.WriteRegion(region, off, len(p))
		for i := 0; i < len(p); i += 16 {
			mem[i] = ^p[i]
		}
		if errors.Is(err, net.ErrClosed) && region.Err() != nil {
			err = errRegionWithdrawn
		}
		w.mu.Lock()
		defer w.mu.Unlock()
		w.cover.note("a write from a region is cut short", err != nil && n > 0)
		return int64(n), err
	}
}

// closeRegion closes a's region, whatever is using it.
func (w *world) closeRegion(a *actor) {
	if region := a.region; region != nil {
		a.region = nil
		go func() {
			if err := region.Close(); err != nil {
				w.failf("closing a region: %v", err)
			}
		}()
	}
}
