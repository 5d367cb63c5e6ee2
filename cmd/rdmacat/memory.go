package main

import (
	"context"
	"log"
	"runtime/debug"
	"runtime/metrics"
	"sync/atomic"

	"github.com/KimMachineGun/automemlimit/memlimit"

	"github.com/rdmanet/rdmanet/rdmanet"
)

// A memoryBudget keeps a relay from taking so many clients that the kernel kills it,
// which would end the connections of them all.
type memoryBudget struct {
	most    int64 // bytes in use, beyond which new clients wait
	clients atomic.Int64
}

// newMemoryBudget gives Go's collector three quarters of the memory that the process may have,
// unless GOMEMLIMIT says otherwise. New clients wait from two thirds of that, since the old ones
// need more when they send, and the kernel has buffers for their sockets.
func newMemoryBudget() (*memoryBudget, error) {
	limit, err := memlimit.Set(memlimit.WithRatio(0.75), memlimit.WithProvider(memlimit.ApplyFallback(memlimit.FromCgroup, memlimit.FromSystem)))
	return &memoryBudget{most: limit / 3 * 2}, err
}

// awaitRoom waits until one more client fits, or ctx ends. A first client always fits.
func (b *memoryBudget) awaitRoom(ctx context.Context) {
	if b.hasRoom() {
		return
	}
	roomAfterCollecting := func() bool {
		debug.FreeOSMemory()
		return b.hasRoom()
	}
	if !roomAfterCollecting() {
		log.Printf("new clients must wait, since the relay uses the %d MiB of memory that it allows itself", b.most>>20)
		await(ctx, roomAfterCollecting)
	}
}

func (b *memoryBudget) hasRoom() bool {
	clients := b.clients.Load()
	buffers := clients * 2 * relayBufferSize // which a client gets only after its dial
	return clients == 0 || max(goMemory(), buffers)+rdmanet.ReadMetrics().PinnedBytes < b.most
}

// goMemory returns the bytes that GOMEMLIMIT counts.
func goMemory() int64 {
	samples := []metrics.Sample{{Name: "/memory/classes/total:bytes"}, {Name: "/memory/classes/heap/released:bytes"}}
	metrics.Read(samples)
	return int64(samples[0].Value.Uint64() - samples[1].Value.Uint64())
}
