package main

import (
	"os"
	"runtime/debug"
	"runtime/metrics"
	"sync/atomic"
	"time"

	"github.com/KimMachineGun/automemlimit/memlimit"

	"github.com/rdmanet/rdmanet/rdmanet"
)

// A memoryBudget keeps a relay from taking so many clients that the kernel kills it,
// which would end the connections of them all. One goroutine calls admit.
type memoryBudget struct {
	most        int64 // bytes in use, beyond which new clients are refused
	clients     atomic.Int64
	collectedAt time.Time
}

// newMemoryBudget gives Go's collector three quarters of the memory that the process may have,
// unless GOMEMLIMIT says otherwise. New clients are refused from two thirds of that, since the old
// ones need more when they send, and the kernel has buffers for their sockets.
func newMemoryBudget() *memoryBudget {
	total, err := memlimit.ApplyFallback(memlimit.FromCgroup, memlimit.FromSystem)()
	if err == nil && os.Getenv("GOMEMLIMIT") == "" { // the error means that no limit is known
		debug.SetMemoryLimit(int64(total / 4 * 3))
	}
	return &memoryBudget{most: debug.SetMemoryLimit(-1) / 3 * 2}
}

// admit reports whether one more client fits, and if so counts it until leave. A first client always fits.
func (b *memoryBudget) admit() bool {
	fits := b.hasRoom()
	if !fits && time.Since(b.collectedAt) > time.Second {
		debug.FreeOSMemory() // clients that have left may still count
		fits, b.collectedAt = b.hasRoom(), time.Now()
	}
	if fits {
		b.clients.Add(1)
	}
	return fits
}

func (b *memoryBudget) leave() { b.clients.Add(-1) }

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
