package engine

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/rdmanet/rdmanet/internal/transport/fabric"
)

// maxAccepts is how many endpoints are being made for listeners at once. Each takes
// a thread while the driver works, and a card runs a few dozen commands at a time.
const maxAccepts = 64

// An Engine makes connections over one transport, and looks after them while
// no caller does. It has no goroutine while they are all idle.
type Engine struct {
	transport fabric.Transport
	scope     string
	*shared
}

// shared is what the connections of an engine have in common.
type shared struct {
	clock       clock
	yield       func() // for poller.Options; only tests set it
	grownRings  atomic.Int32
	sweeper     sweeper
	silentHosts silentHosts
	accepts     semaphore
	releases    hostLimiter
	live        sync.Map // its keys are the open *Conn and *Listener values
}

// NewEngine returns an engine for t.
func NewEngine(t fabric.Transport) *Engine {
	return &Engine{t, "", &shared{clock: clock{time.Now()}, accepts: make(semaphore, maxAccepts)}}
}

// With returns an engine for t that shares e's limits, as it should if both
// transports use the same devices.
func (e *Engine) With(t fabric.Transport, scope string) *Engine { return &Engine{t, scope, e.shared} }

// A clock is monotonic. It starts above zero, so that zero can mean "never".
type clock struct{ epoch time.Time }

func (c clock) at(t time.Time) time.Duration { return t.Sub(c.epoch) + 1 }

func (c clock) now() time.Duration { return time.Since(c.epoch) + 1 }
