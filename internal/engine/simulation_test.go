package engine

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rdmanet/rdmanet/internal/engine/link"
	"github.com/rdmanet/rdmanet/internal/engine/poller"
	"github.com/rdmanet/rdmanet/internal/engine/wire"
	"github.com/rdmanet/rdmanet/internal/transport/fabric"
	"github.com/rdmanet/rdmanet/internal/transport/sim"
)

var (
	firstSeed = flag.Uint64("first-seed", 0, "the first seed of TestSimulation")
	seeds     = flag.Uint64("seeds", 3000, "how many seeds TestSimulation runs")
)

// TestSimulation drives the connections between a dialer and a listener over a network
// that moves only when told to, in virtual time. A seed decides the settings, the dials,
// the calls, the faults, and the order in which everything happens; only goroutines that
// wake together race.
func TestSimulation(t *testing.T) {
	total := coverage{}
	for seed := *firstSeed; seed < *firstSeed+*seeds; seed++ {
		synctest.Test(t, func(t *testing.T) { simulate(t, seed, total) })
	}
	t.Logf("%d seeds: %v", *seeds, total)
	for corner, count := range total {
		if count == 0 && *seeds >= 3000 {
			t.Errorf("never reached: %s", corner)
		}
	}
}

// coverage counts how often each corner was reached.
type coverage map[string]int

func (c coverage) note(corner string, reached bool) {
	if c[corner] += 0; reached {
		c[corner]++
	}
}

var errInjected = fabric.Failure(syscall.EIO, "injected")

// A world is one run.
type world struct {
	t     *testing.T
	seed  uint64
	rng   *rand.Rand
	net   *sim.Network
	cover coverage
	began time.Time

	engines  [2]*Engine // the dialer's and the listener's
	configs  [2]Config
	backlog  int
	listener *Listener
	closings int // of the listener; twice the count, and one more during each

	dials   []*dialCall
	dialers []*actor // whose dials have succeeded
	actors  []*actor // those, and the accepted ends

	// The dialers and the acceptors are two processes if separate is set, and else one.
	separate   bool
	pausedOnce bool
	freezers   [2]freezer

	spinners atomic.Int32 // that are between two polls

	// mu guards the world and its actors. It is let go only around calls that block.
	mu sync.Mutex

	// Faults are injected into a world that is faulty or has outages. Only in the first may
	// they end connections, since recovery is off there.
	faulty, outages bool
	damaged         atomic.Bool // connections may have ended
	disturbed       atomic.Bool // there has been an outage
	calm            atomic.Bool // no more calls fail
}

func (w *world) aside(f func()) {
	w.mu.Unlock()
	defer w.mu.Lock()
	f()
}

func (w *world) sleep(d time.Duration) { w.aside(func() { time.Sleep(d) }) }

func (w *world) spawn(f func()) {
	go func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		f()
	}()
}

func pick[T any](rng *rand.Rand, from ...T) T { return from[rng.IntN(len(from))] }

func (w *world) failf(format string, args ...any) {
	// A failed run leaves goroutines blocked, which would hide the message.
	panic(fmt.Sprintf("simulation, -first-seed %d -seeds 1: %s; violations: %v", w.seed, fmt.Sprintf(format, args...), w.net.Violations()))
}

func simulate(t *testing.T, seed uint64, cover coverage) {
	w := &world{t: t, seed: seed, rng: rand.New(rand.NewPCG(seed, 0)), cover: cover, began: time.Now()}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.faulty, w.separate = w.rng.IntN(4) == 0, w.rng.IntN(2) == 0
	w.outages = !w.faulty && w.rng.IntN(2) == 0
	w.makeNetwork()
	remoteMemory := w.rng.IntN(8) == 0
	for side := range w.engines {
		w.engines[side], w.configs[side] = w.newEngine(side), w.config(remoteMemory)
	}
	if w.faulty {
		w.configs[w.rng.IntN(2)].OutageTimeout = -1
	}
	w.backlog = pick(w.rng, 1, 2, 100)
	w.listen(0)
	for range 1 + w.rng.IntN(4) {
		w.dial()
	}
	if w.rng.IntN(8) > 0 {
		w.acceptAll()
	}
	mostSize, endsEarly := pick(w.rng, 4, 200, 200, 5000, 5000, mostAtOnce), w.rng.IntN(2) == 0
	if mostSize = min(mostSize, 100*min(w.configs[0].SlotSize, w.configs[1].SlotSize)); mostSize > 200 && w.rng.IntN(4) == 0 {
		w.growRing()
	}
	for range w.rng.IntN(200) {
		w.act(mostSize, endsEarly)
		w.checkBetweenCalls()
	}
	if (w.faulty || w.outages) && len(w.actors) > 0 && w.rng.IntN(2) == 0 {
		w.closeIntoAFault(pick(w.rng, w.actors...))
	}
	w.finish()
	w.aside(func() { _ = w.listener.Close() })
	w.checkNothingIsLeft()
}

func (w *world) makeNetwork() {
	faults, scarcity := rand.New(rand.NewPCG(w.seed, 1)), pick(w.rng, 0, 0, 3, 9)
	var retries time.Duration
	if w.outages {
		retries = deviceRetries
	}
	w.net = sim.New(sim.Config{
		Retries: retries,
		Mode:    sim.Manual, MaxInline: pick(w.rng, 0, 24, 80, 512), ReadDepth: pick(w.rng, 1, 2, 16),
		SeparateQueues: w.separate, ReadsNeedRemoteWrite: w.seed%2 == 0, ProbeTargets: w.seed%3 == 0,
		EarlyInterrupt: func() bool { return faults.IntN(8) == 0 },
		Fault: func(call sim.Call) error {
			if call == sim.CallTryGet && faults.IntN(10) < scarcity {
				return syscall.ENOMEM
			}
			if call != sim.CallTryGet && w.faulty && faults.IntN(200) == 0 {
				w.damaged.Store(true)
				return errInjected
			}
			if call < sim.CallTryGet && w.disturbed.Load() && !w.calm.Load() && faults.IntN(100) == 0 {
				return errInjected
			}
			return nil
		},
	})
}

func (w *world) config(remoteMemory bool) Config {
	return Config{
		Spin: pick(w.rng, -1, -1, -1, 0, 0, 3*spinStep), KeepAlive: pick(w.rng, -1, -1, -1, 300*time.Millisecond),
		RemoteMemory: remoteMemory, DisableSharing: w.rng.IntN(16) == 0,
		Slots:    pick(w.rng, wire.MinSlots, 9, link.OwnSlots),
		SlotSize: pick(w.rng, wire.MinSlotSize, 336, link.SmallSlot),
		Window:   pick(w.rng, 2*wire.MinWindow, 40_001, defaultWindow),
		Windows:  pick(w.rng, 1, 2, defaultWindows),
	}
}

// spinStep is the virtual time between two polls of a spin.
const spinStep = 20 * time.Microsecond

func (w *world) newEngine(side int) *Engine {
	e, maxTrunks := NewEngine(w.net, nil), pick(w.rng, 1, 1, 2)
	w.freezerOf(side).control(e)
	e.maxTrunks = func() int { return maxTrunks }
	e.yield = func() {
		w.spinners.Add(1)
		defer w.spinners.Add(-1)
		time.Sleep(spinStep)
	}
	return e
}

func (w *world) listen(port uint16) {
	var err error
	w.listener, err = w.engines[1].Listen(netip.AddrPortFrom(sim.Host, port), ListenConfig{Backlog: w.backlog, Config: w.configs[1]})
	if err != nil {
		w.failf("Listen: %v", err)
	}
}

func (w *world) freezerOf(side int) *freezer {
	if w.separate {
		return &w.freezers[side]
	}
	return &w.freezers[0]
}

// pause stops the process of the dialer, side 0, or of the acceptor, for longer than
// any of its timers but the last. Meanwhile it calls f, and the network runs. The
// timers then fire before any completion has been looked at.
func (w *world) pause(side int, f func()) {
	w.pausedOnce = true
	resume, thaw := w.net.Pause(side == 0), w.freezerOf(side).freeze()
	f()
	w.pass(2 * drainGrace)
	w.skip(openTimeout + time.Second)
	resume()
	thaw()
	w.aside(synctest.Wait)
}

// skip is pass in steps that are too long for a trunk that is ending.
func (w *world) skip(d time.Duration) {
	for ; d > 0; d -= time.Second {
		w.sleep(time.Second)
		w.drain()
	}
}

// drain lets the network do all that it can, with only the time that spins take.
func (w *world) drain() {
	for steps := 0; ; steps++ {
		if w.aside(synctest.Wait); !w.net.Step(w.rng) {
			if w.spinners.Load() == 0 {
				break
			}
			w.sleep(spinStep)
		}
		for range w.rng.IntN(8) { // a device often does several things before a process looks
			w.net.Step(w.rng)
		}
		if steps > 1e6 {
			w.failf("the network never falls silent")
		}
	}
	if len(w.net.Violations()) > 0 {
		w.failf("a device would not allow that")
	}
}

// pass lets time pass, in steps so short that no end takes the network for dead.
func (w *world) pass(d time.Duration) {
	for w.drain(); d > 0; d -= drainGrace * 4 / 5 {
		w.sleep(min(d, drainGrace*4/5))
		w.drain()
	}
}

// settle is drain with enough time in between for every queue to be armed.
func (w *world) settle() {
	for range 3 {
		w.drain()
		w.sleep(2 * poller.Tick)
	}
	w.drain()
}
