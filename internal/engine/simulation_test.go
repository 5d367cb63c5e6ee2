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

	"github.com/rdmanet/rdmanet/internal/engine/poller"
	"github.com/rdmanet/rdmanet/internal/engine/wire"
	"github.com/rdmanet/rdmanet/internal/transport/fabric"
	"github.com/rdmanet/rdmanet/internal/transport/sim"
)

var (
	firstSeed = flag.Uint64("first-seed", 0, "the first seed of TestSimulation")
	seeds     = flag.Uint64("seeds", 3000, "how many seeds TestSimulation runs")
)

// TestSimulation drives two ends over a network that moves only when told to, in
// virtual time, while other connections come and go on their completion queues.
// A seed decides the settings, the calls, the faults, and the
// order in which everything happens; only goroutines that wake together race.
func TestSimulation(t *testing.T) {
	var total coverage
	for seed := *firstSeed; seed < *firstSeed+*seeds; seed++ {
		synctest.Test(t, func(t *testing.T) { simulate(t, seed, &total) })
	}
	t.Logf("%d seeds: %+v", *seeds, total)
	if *seeds >= 1000 && min(total.grown, total.shrunk, total.held, total.lastSlot, total.limited, total.spilled, total.remote,
		total.spinning, total.visitors, total.lent, total.paused, total.confirmedDespiteFault, total.regionInFlight, total.regionCutShort) == 0 {
		t.Errorf("some corner was never reached: %+v", total)
	}
}

// coverage counts how often the corners were reached.
type coverage struct {
	grown, shrunk, held, lastSlot, limited, spilled, remote, spinning, visitors, lent, paused, confirmedDespiteFault int

	regionInFlight, regionCutShort int
}

var errInjected = fabric.Failure(syscall.EIO, "injected")

// A world is one run.
type world struct {
	t     *testing.T
	seed  uint64
	rng   *rand.Rand
	net   *sim.Network
	ends  [2]*actor
	cover *coverage

	dialer   *Engine
	listener *Listener
	visiting bool // a short connection is under way

	// The dialers and the acceptors are two processes if separate is set, and else one.
	separate   bool
	pausedOnce bool
	freezers   [2]freezer

	spinners atomic.Int32 // that are between two polls

	// mu guards the world and its actors. It is let go only around calls that block.
	mu sync.Mutex

	faulty  bool        // faults may be injected
	damaged atomic.Bool // one has been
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

func simulate(t *testing.T, seed uint64, cover *coverage) {
	w := &world{t: t, seed: seed, rng: rand.New(rand.NewPCG(seed, 0)), cover: cover}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.faulty = w.rng.IntN(4) == 0
	w.separate = w.rng.IntN(2) == 0
	faults, scarcity := rand.New(rand.NewPCG(seed, 1)), pick(w.rng, 0, 0, 3, 9)
	w.net = sim.New(sim.Config{
		Mode: sim.Manual, MaxInline: pick(w.rng, 0, 24, 80, 512), ReadDepth: pick(w.rng, 1, 2, 16),
		SeparateQueues: w.separate, ReadsNeedRemoteWrite: seed%2 == 0, ProbeTargets: seed%3 == 0,
		EarlyInterrupt: func() bool { return faults.IntN(8) == 0 },
		Fault: func(call sim.Call) error {
			if call == sim.CallTryGet && faults.IntN(10) < scarcity {
				return syscall.ENOMEM
			}
			if call != sim.CallTryGet && w.faulty && faults.IntN(100) == 0 {
				w.damaged.Store(true)
				return errInjected
			}
			return nil
		},
	})
	if w.connect() {
		mostSize, endsEarly := pick(w.rng, 4, 200, 5000, mostAtOnce), w.rng.IntN(2) == 0
		for range w.rng.IntN(300) {
			w.act(mostSize, endsEarly)
			w.checkWakeUps()
		}
		w.finish()
	}
	w.aside(func() { _ = w.listener.Close() })
	w.settle()
	w.sleep(drainGrace)
	w.settle()
	if usage := w.net.Usage(); usage != (sim.Usage{}) {
		w.failf("left over: %+v", usage)
	}
	for _, a := range w.ends {
		if a == nil {
			continue
		}
		if a.member.Waiters() != 0 {
			w.failf("the poller counts %d waiters", a.member.Waiters())
		}
		w.closeRegion(a) // only now, so that the domain's end must have freed its registration
	}
}

func (w *world) config(remoteMemory bool) Config {
	return Config{
		Spin: pick(w.rng, -1, -1, 0, 0, 0, 3*spinStep), KeepAlive: pick(w.rng, -1, -1, -1, 100*time.Millisecond), RemoteMemory: remoteMemory,
		Slots:    pick(w.rng, wire.MinSlots, 5, 7, recvSlots),
		SlotSize: pick(w.rng, wire.MinSlotSize, 333, smallSlot),
		Window:   pick(w.rng, 2*wire.MinLimitStep, 40_001, minWindow),
	}
}

// spinStep is the virtual time between two polls of a spin.
const spinStep = 20 * time.Microsecond

func (w *world) newEngine(side int) *Engine {
	e := NewEngine(w.net)
	w.freezerOf(side).control(e)
	e.yield = func() {
		w.spinners.Add(1)
		defer w.spinners.Add(-1)
		time.Sleep(spinStep)
	}
	return e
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
	resume, thaw := w.net.Pause(side == 0), w.freezerOf(side).freeze()
	f()
	w.pass(2 * drainGrace)
	w.skip(openTimeout + time.Second)
	resume()
	thaw()
	w.aside(synctest.Wait)
	w.cover.paused++
}

// skip is pass in steps that are too long for a connection that is ending.
func (w *world) skip(d time.Duration) {
	for ; d > 0; d -= time.Second {
		w.sleep(time.Second)
		w.drain()
	}
}

func (w *world) connect() bool {
	remoteMemory := w.rng.IntN(8) == 0
	l, err := w.newEngine(1).Listen(netip.AddrPortFrom(sim.Host, 0), ListenConfig{Backlog: 1, Config: w.config(remoteMemory)})
	if err != nil {
		w.failf("Listen: %v", err)
	}
	w.dialer, w.listener = w.newEngine(0), l
	var conns [2]*Conn
	if pending, err := w.dialer.Dial(w.t.Context(), netip.AddrPort{}, l.Addr(), w.config(remoteMemory)); err == nil {
		w.aside(synctest.Wait)
		if w.rng.IntN(16) == 0 {
			w.pause(1, func() { conns[0] = pending.Open() })
		} else {
			conns[0] = pending.Open()
		}
	}
	w.drain()
	if len(l.ready) > 0 {
		conns[1], _ = l.Accept()
	}
	if conns[0] == nil || conns[1] == nil {
		if !w.damaged.Load() {
			w.failf("no connection")
		}
		for _, c := range conns {
			if c != nil {
				c.Abandon()
			}
		}
		return false
	}
	for i, c := range conns {
		// Each stream starts elsewhere, so that bytes left in a slot by another show up.
		w.ends[i] = &actor{Conn: c, stream: source[w.rng.IntN(1<<20):], buf: readBuffers[i]}
	}
	w.ends[0].peer, w.ends[1].peer = w.ends[1], w.ends[0]
	return true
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

// settle is drain with a few sweeps in between.
func (w *world) settle() {
	for range 2 * spillAfter {
		w.drain()
		w.sleep(poller.SlowestTick)
	}
	w.drain()
}
