// Package engine makes connections over a fabric.Transport. It knows no transport, and
// returns bare causes, which its callers wrap.
//
// A connection is a stream, many streams share a trunk, and a trunk sends over a link,
// which is a queue pair. Packages trunk and link are state machines that never wait. This
// package is the shell around them: a runner gives a trunk its lock, its timer, and a new link
// when the last has failed, and a [Conn] adds waiting and deadlines to a stream.
//
// Only a trunk's TCP connection, if it has one, has a goroutine while it is idle. Whoever holds a runner's lock moves its
// trunk forward: a caller of Read or Write, the poller, or the timer.
package engine

import (
	"cmp"
	"net/netip"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/rdmanet/rdmanet/internal/engine/link"
	"github.com/rdmanet/rdmanet/internal/engine/onesided"
	"github.com/rdmanet/rdmanet/internal/engine/proof"
	"github.com/rdmanet/rdmanet/internal/transport/fabric"
	"github.com/rdmanet/rdmanet/internal/transport/tcpline"
)

// maxAccepts is how many endpoints are being made for listeners at once. Each takes
// a thread while the driver works, and a card runs a few dozen commands at a time.
const maxAccepts = 64

// An Engine makes connections over one transport.
type Engine struct {
	transport fabric.Transport
	scope     string
	*shared
}

// shared is what the engines of one set of devices have in common.
type shared struct {
	pool        pool
	ports       portTable
	budget      link.Budget
	sharedPorts recent[netip.AddrPort] // that a dial has found to be shared
	silentHosts recent[netip.Addr]     // that a Close has given up on, so that a server with many connections to one does not wait for each
	redialers   recent[netip.Addr]     // that have moved a trunk
	warnings    warnings
	accepts     semaphore
	releases    hostLimiter
	fallback    tcpline.Transport // nil if a trunk cannot move to its line

	quickRedials, patientRedials hostLimiter

	resumable sync.Map // holds each *runner that takes redials, under its wire.Name
	runners   sync.Map // holds each *runner that has an endpoint, as a key
	listeners sync.Map // and each open *Listener

	// Only tests change these.
	yield       func()     // for poller.Options
	beforeTimer func()     // stands for a process that is stopped
	maxTrunks   func() int // to one listener
}

// NewEngine returns an engine for t. fallback carries a trunk over its TCP connection while
// no device can, and may be nil.
func NewEngine(t fabric.Transport, fallback tcpline.Transport) *Engine {
	s := &shared{accepts: make(semaphore, maxAccepts), fallback: fallback, maxTrunks: fabric.QueuesPerDevice}
	s.releases.most, s.quickRedials.most, s.patientRedials.most = maxReleasesPerHost, maxRedialsPerHost, maxRedialsPerHost
	return &Engine{transport: t, shared: s}
}

// With returns an engine for t that shares e's limits, as it should if both transports use
// the same devices. Dials share a trunk only if their engines have the same scope.
func (e *Engine) With(t fabric.Transport, scope string) *Engine { return &Engine{t, scope, e.shared} }

// Config configures a connection. The zero value works.
type Config struct {
	Logger *zap.Logger
	Spare  *proof.Spare // of a dial that can use TCP instead

	// These describe the trunk, so dials that differ in any of them do not share one.
	KeepAlive      time.Duration // 0 is 15 s; negative is off
	Spin           time.Duration // 0 adapts; negative never spins
	RemoteMemory   bool
	DisableSharing bool
	TOS            uint8
	AckTimeout     time.Duration // 0 is 500 ms
	OutageTimeout  time.Duration // 0 is 2 minutes; negative turns recovery off

	// tcpPort is the port that the application has dialled, if the trunk goes to another.
	tcpPort uint16

	// Tests shrink these to reach the corners quickly. See link.Config and trunk.Config.
	Slots, SlotSize int
	Window, Windows int
}

const (
	// defaultWindow is twice the 256 KiB that a peer may always write ahead, since a
	// window is only renewed when half of it is left.
	defaultWindow = 512 << 10

	// defaultWindows lets a trunk's streams hold 512 MiB of unread bytes.
	defaultWindows = 1024

	// longest caps a configured duration, so that sums of a few cannot overflow.
	longest = 10 * 365 * 24 * time.Hour
)

var silentLogger = zap.NewNop()

func (cfg Config) withDefaults() Config {
	cfg.Logger = cmp.Or(cfg.Logger, silentLogger)
	cfg.KeepAlive = max(0, min(cmp.Or(cfg.KeepAlive, defaultKeepAlive), longest))
	cfg.Spin = max(-1, min(cfg.Spin, longest))
	cfg.AckTimeout = min(cmp.Or(cfg.AckTimeout, 500*time.Millisecond), longest)
	cfg.OutageTimeout = max(-1, min(cmp.Or(cfg.OutageTimeout, defaultOutageTimeout), longest))
	cfg.Slots = cmp.Or(cfg.Slots, link.OwnSlots)
	cfg.SlotSize = cmp.Or(cfg.SlotSize, link.SmallSlot)
	cfg.Window = cmp.Or(cfg.Window, defaultWindow)
	cfg.Windows = cmp.Or(cfg.Windows, defaultWindows)
	return cfg
}

// deviceRetries is longer than an InfiniBand or RoCE device repeats a packet.
func (cfg Config) deviceRetries() time.Duration { return 10 * cfg.AckTimeout }

func (cfg Config) options() fabric.Options {
	opts := fabric.Options{
		SendDepth:  fabric.SendDepth,
		RecvDepth:  fabric.RecvDepth,
		OwnDomain:  cfg.RemoteMemory,
		TOS:        cfg.TOS,
		AckTimeout: cfg.AckTimeout,
		KeepAlive:  cfg.KeepAlive,
		Patience:   cfg.OutageTimeout,
		WatchPort:  cfg.OutageTimeout > 0,
	}
	if cfg.RemoteMemory {
		opts.SendDepth += onesided.Depth
	}
	return opts
}
