// Package sim is a transport in memory, for tests. It is as strict as the
// strictest NIC, and reports as a violation what soft devices forgive:
//
//   - a SEND that finds no receive, or one too short;
//   - more work than the queues hold, where only polling frees the send queue;
//   - more reads than the read depth, or a read with a zero key;
//   - inline data beyond a small limit, or an empty SEND;
//   - a buffer that is not registered when the device gets round to it, or that it
//     must write and may only read;
//   - an acceptor that sends before it has received;
//   - calls out of the order that package fabric lays down.
//
// Buffers are read late, failed completions carry garbage, and completions and
// events overtake each other wherever a device would let them. Endpoints share
// completion queues, where their completions stay after they have gone.
package sim

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/rdmanet/rdmanet/internal/transport/fabric"
)

// Host is the address of the simulated device. Like a NIC it has no loopback.
var Host = netip.MustParseAddr("192.0.2.1")

// Mode is what moves a network forward.
type Mode uint8

// The modes.
const (
	Timed   Mode = iota // goroutines do, at the pace that Rate and Delay set
	Manual              // Step does
	Instant             // work is done as it is posted, and not checked
)

// Config describes a network.
type Config struct {
	Mode  Mode
	Rate  int64         // bits per second in each direction; zero is unlimited
	Delay time.Duration // one way

	MaxInline            int
	ReadDepth            int  // zero is fabric.MaxReadDepth
	SeparateQueues       bool // dialers share one completion queue and acceptors another
	NoAtomics            bool
	ReadsNeedRemoteWrite bool
	ProbeTargets         bool // endpoints have one, and an empty read is a violation

	// Retries, unless zero, is how long after its loss a request or a dial fails with ETIMEDOUT.
	// An endpoint that fails then tells its peer only when it is stopped, unless it is
	// like iWARP in ReadsNeedRemoteWrite.
	Retries time.Duration

	// Fault, if set, is asked at each call that can fail whether it should. It
	// runs under the network's lock.
	Fault func(call Call) error

	// EarlyInterrupt, if set, is asked whenever a queue is armed whether it should
	// interrupt before that poll has even returned. It runs under the same lock.
	EarlyInterrupt func() bool
}

// A Call is a place where a fault can be injected.
type Call uint8

// The calls.
const (
	CallOpen Call = iota // Transport.Dial and Request.Open
	CallHandshake
	CallPost
	CallGet
	CallTryGet
	CallRegister
)

// A Network is a fabric.Transport.
type Network struct {
	cfg          Config
	rings, slots pool
	spare        []byte // what every probe reads, and where it puts that
	spareKey     uint32

	mu                         sync.Mutex // guards the rest, and all of the endpoints, lanes and pools
	listeners                  map[uint16]*listener
	endpoints                  []*endpoint // not yet closed
	lastPort                   uint16
	dialerQueue, acceptorQueue *queue
	keys                       map[uint32]registration
	lastKey                    uint32
	busy                       []*lane // Manual: those with something to do
	cut                        bool
	violations                 []error
}

// New returns an empty network.
func New(cfg Config) *Network {
	if cfg.ReadDepth == 0 {
		cfg.ReadDepth = fabric.MaxReadDepth
	}
	n := &Network{cfg: cfg, listeners: map[uint16]*listener{}, keys: map[uint32]registration{}, lastPort: 40000}
	n.rings, n.slots = newPool(n, &spareRings), newPool(n, &spareSlots)
	n.dialerQueue = newQueue(n)
	if n.acceptorQueue = n.dialerQueue; cfg.SeparateQueues {
		n.acceptorQueue = newQueue(n)
	}
	n.spare = make([]byte, 1)
	n.spareKey = n.register(registration{mem: n.spare, access: fabric.RemoteRead | fabric.RemoteWrite})
	return n
}

// Violations returns what has been done that a real device would not allow.
func (n *Network) Violations() []error {
	n.mu.Lock()
	defer n.mu.Unlock()
	return slices.Clone(n.violations)
}

// Usage is what a network's users hold.
type Usage struct {
	Endpoints     int
	Rings, Slots  int // blocks on loan
	Registrations int // beyond those
}

// Usage returns what is held now.
func (n *Network) Usage() Usage {
	n.mu.Lock()
	defer n.mu.Unlock()
	rings, slots := len(n.rings.lent), len(n.slots.lent)
	return Usage{len(n.endpoints), rings, slots, len(n.keys) - rings - slots - 1}
}

// Cut makes the network lose everything from now on, and say nothing of it.
func (n *Network) Cut() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.cut = true
}

// Mend ends Cut. What has been lost stays lost.
func (n *Network) Mend() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.cut = false
}

// A Breakage is a way in which an endpoint fails.
type Breakage uint8

// The breakages.
const (
	Fails    Breakage = iota // its queues are flushed
	Removed                  // they are not, and its peer is told
	Overruns                 // they are not, and messages that it has taken but not reported are lost
	Vanishes                 // both of those
)

// Break fails one endpoint, chosen by rng, with err.
func (n *Network) Break(rng *rand.Rand, err error, how Breakage) {
	n.mu.Lock()
	defer n.mu.Unlock()
	e := n.pick(rng)
	if e == nil {
		return
	}
	e.removed, e.overrun = e.removed || how != Fails, e.overrun || how >= Overruns
	e.disconnect(err)
	if how == Removed || how == Vanishes {
		e.tellPeer()
	}
}

// Startle gives one endpoint, chosen by rng, an event that it has had before:
// a spurious Ready, or a second Down.
func (n *Network) Startle(rng *rand.Rand) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if e := n.pick(rng); e != nil && e.broken {
		e.tellDown(fabric.ErrDisconnected)
	} else if e != nil {
		e.queue.interrupt()
	}
}

func (n *Network) pick(rng *rand.Rand) *endpoint {
	if len(n.endpoints) == 0 {
		return nil
	}
	if e := n.endpoints[rng.IntN(len(n.endpoints))]; e.down != nil {
		return e
	}
	return nil
}

func (n *Network) fault(call Call) error {
	if n.cfg.Fault == nil {
		return nil
	}
	return n.cfg.Fault(call)
}

func (n *Network) violate(format string, args ...any) error {
	err := fmt.Errorf("sim: "+format, args...)
	n.violations = append(n.violations, err)
	return err
}
