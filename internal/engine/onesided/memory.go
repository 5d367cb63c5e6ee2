// Package onesided gives a connection remote memory: regions that this end
// exports, and reads, writes and atomics on those of the peer. Such work is called
// one-sided because the device does it without the process that owns the memory.
//
// A [Memory] has no lock of its own, and uses its connection's. The methods that
// an application calls take that lock. The connection calls the others with the
// lock held.
package onesided

import (
	"context"
	"errors"
	"maps"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/rdmanet/rdmanet/internal/deadline"
	"github.com/rdmanet/rdmanet/internal/engine/poller"
	"github.com/rdmanet/rdmanet/internal/engine/wire"
	"github.com/rdmanet/rdmanet/internal/fifo"
	"github.com/rdmanet/rdmanet/internal/os/pages"
	"github.com/rdmanet/rdmanet/internal/transport/fabric"
)

// A Host is what a Memory needs its connection to do. The lock is held.
type Host interface {
	// Flush posts the batch, after it has called Memory.Post and sent the notices
	// that are due.
	Flush()

	// Unlocked runs f without the lock, and keeps the endpoint open meanwhile.
	Unlocked(f func())

	// Abort ends the link at once.
	Abort(err error)

	// Fail ends the connection at once.
	Fail(err error)

	// Probe posts a probe, whose failure ends the link.
	Probe()

	// ProbesInFlight is how much of the read depth the connection itself uses.
	ProbesInFlight() int
}

// A Connection is what a Memory uses of one link of its connection, which has a trunk to itself.
type Connection struct {
	Host   Host
	Member *poller.Member
	Number uint32        // of the link; the first has zero
	Info   *fabric.Info  // the connection's lock guards it
	Batch  *fabric.Batch // likewise

	Endpoint fabric.Endpoint // only for registering
	Probe    fabric.Send
	FirstID  uint64 // the Memory may use Depth IDs from this one on
	Atomics  bool   // both ends have them
}

// A Memory is the remote memory of one connection.
type Memory struct {
	mu      *sync.Mutex // the connection's lock
	callers *poller.Callers

	// These are as on the first link, and never change.
	atomics        bool
	whyNoAtomics   string
	readsNeedWrite bool

	// setup is held around a registration that must happen once. It is taken
	// before the connection's lock, which guards the rest.
	setup sync.Mutex

	conn     Connection
	link     linkState
	stalled  bool   // see IsStalled
	peerLink uint32 // the number of the link that the keys of imports are for

	err      error       // why no more work can start
	peerIdle bool        // the peer has no operation under way, and will start none
	changed  poller.Cond // woken when an export or a pin changes state

	pins    map[*pin]struct{} // all that are not closed
	local   map[localUse]*pin
	exports map[wire.Token]*Export
	imports map[wire.Token]*imported
	notices fifo.Queue[notice]

	scratch *pin     // nil before the first Import
	large   [][]byte // free parts of scratch

	// A running job is in jobs, or has a chunk in flight, or both.
	jobs     fifo.Queue[*Job]
	jobSpins poller.Backoff
	chunks   [Depth]chunk
	free     []uint8 // indices of chunks
	reads    int     // chunks in flight that count against the read depth
	bytes    int     // in flight
}

// New returns the remote memory of a connection.
func New(mu *sync.Mutex, conn Connection) *Memory {
	m := &Memory{
		mu: mu, callers: conn.Member.Callers, conn: conn,
		atomics: conn.Atomics, whyNoAtomics: conn.Info.WhyNoAtomics, readsNeedWrite: conn.Info.ReadsNeedRemoteWrite,
		pins: map[*pin]struct{}{}, local: map[localUse]*pin{},
		exports: map[wire.Token]*Export{}, imports: map[wire.Token]*imported{},
	}
	for i := range uint8(Depth) {
		m.free = append(m.free, i)
	}
	return m
}

func (m *Memory) lock() { m.mu.Lock() }

// unlock posts whatever has come due, and releases the lock.
func (m *Memory) unlock() {
	m.conn.Host.Flush()
	m.mu.Unlock()
}

// withoutLock runs f, which may wait. Unlike Host.Unlocked, it lets the link end meanwhile.
func (m *Memory) withoutLock(f func()) {
	m.mu.Unlock()
	defer m.mu.Lock()
	f()
}

// awaitChange waits until m.changed is woken or ctx is done.
func (m *Memory) awaitChange(ctx context.Context) { m.callers.Wait(ctx, &m.changed, nil) }

// await waits until done returns true or the timeout has passed, and reports
// whether done did. The peer is not blamed for time in which this process did not
// run, nor for an answer that lies in the queue.
func (m *Memory) await(timeout time.Duration, done func() bool) bool {
	if done() {
		return true
	}
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	defer deadline.AfterRunning(timeout, cancel).Stop()
	for !done() && ctx.Err() == nil {
		m.awaitChange(ctx)
	}
	if !done() {
		m.conn.Member.Drain()
	}
	return done()
}

// ReadsInFlight is how many reads and atomics are outstanding.
func (m *Memory) ReadsInFlight() int { return m.reads }

// Stop fails all work with err, now and from now on. The first error stands,
// except that net.ErrClosed replaces any other.
func (m *Memory) Stop(err error) {
	if m.err == nil || errors.Is(err, net.ErrClosed) {
		m.err = err
	}
	m.failJobs(m.err, func(*Op) bool { return true })
	for _, x := range m.exports {
		x.owner = nil
	}
	m.changed.Wake()
}

// PeerIsIdle says that the peer uses no export any more, so that each can be
// withdrawn without waiting for the peer's word.
func (m *Memory) PeerIsIdle() {
	m.peerIdle = true
	m.changed.Wake()
}

// Release runs once the connection has ended, and Detach has been called for its last link. It
// returns a function that, without the lock, gives back the rest.
func (m *Memory) Release() func() {
	pins, scratch := slices.Collect(maps.Keys(m.pins)), m.scratch
	return func() {
		for _, p := range pins {
			_ = p.close() // Detach has deregistered it
		}
		if scratch != nil {
			pages.Unmap(scratch.mem)
		}
	}
}
