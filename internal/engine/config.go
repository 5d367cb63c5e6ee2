package engine

import (
	"cmp"
	"time"

	"go.uber.org/zap"

	"github.com/rdmanet/rdmanet/internal/engine/onesided"
	"github.com/rdmanet/rdmanet/internal/engine/wire"
	"github.com/rdmanet/rdmanet/internal/transport/fabric"
)

// The geometry of a connection. docs/design.md gives the reasons.
const (
	smallSlot = 2 << 10
	largeSlot = 64<<10 + wire.HeaderSize
	recvSlots = 16 // small, in the ring
	sendSlots = fabric.RingSize/smallSlot - recvSlots

	minLargeSlots = 8
	maxLargeSlots = 32

	// minWindow is twice the 256 KiB that a peer may always write ahead, since
	// the limit is only renewed when half of it is left.
	minWindow = 512 << 10

	// A card pins its queues, and rounds their sizes up to a power of two.
	sendDepth = 28 // frames in flight
	maxProbes = 4  // probes in flight
)

// Config configures a connection. The zero value works.
type Config struct {
	Logger         *zap.Logger
	KeepAlive      time.Duration // 0 is 15 s; negative is off
	Spin           time.Duration // 0 adapts; negative never spins
	RemoteMemory   bool
	DisableSharing bool
	TOS            uint8
	AckTimeout     time.Duration // 0 is 500 ms

	// Tests shrink these to reach the corners quickly.
	Slots    int // wire.MinSlots to recvSlots
	SlotSize int // wire.MinSlotSize to smallSlot
	Window   int // at least twice wire.MinLimitStep
}

func (cfg Config) withDefaults() Config {
	cfg.Logger = cmp.Or(cfg.Logger, zap.NewNop())
	cfg.KeepAlive = max(0, min(cmp.Or(cfg.KeepAlive, defaultKeepAlive), longest))
	cfg.AckTimeout = min(cmp.Or(cfg.AckTimeout, 500*time.Millisecond), longest)
	cfg.Slots = cmp.Or(cfg.Slots, recvSlots)
	cfg.SlotSize = cmp.Or(cfg.SlotSize, smallSlot)
	cfg.Window = cmp.Or(cfg.Window, minWindow)
	return cfg
}

// longest caps a configured duration, so that sums of a few cannot overflow.
const longest = 10 * 365 * 24 * time.Hour

func (cfg Config) options() fabric.Options {
	opts := fabric.Options{
		SendDepth:  sendDepth + maxProbes,
		RecvDepth:  maxLargeSlots,
		OwnDomain:  cfg.RemoteMemory,
		TOS:        cfg.TOS,
		AckTimeout: cfg.AckTimeout,
		KeepAlive:  cfg.KeepAlive,
	}
	if cfg.RemoteMemory {
		opts.SendDepth += onesided.Depth
	}
	return opts
}
