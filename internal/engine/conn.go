// Package engine turns a fabric.Endpoint into a byte stream
// with credits, deadlines, half-close and keepalive. It knows no transport, and
// returns bare causes, which package rdmanet wraps.
//
// A [Conn] does the locking and waiting, and leaves the protocol's state to four
// parts that know nothing of each other: a sender, a receiver, a closer and a
// prober. It has no goroutine. Whoever holds its lock moves it forward: a caller of
// Read or Write, the poller with completions, or the engine's sweeper.
//
//	Write ─▶ sender ─▶ batch ─ flush ─▶ device
//	Read ◀─ receiver ◀─ complete ◀─ poller ◀─ device
//
// Some of RDMA's words: to post is to hand the device a work request. A completion is
// its report that one has ended, which a send yields only if it is signalled. An inline
// send is copied while it is posted, and any other is read from its buffer later. When
// a connection breaks, the device flushes the outstanding requests: it fails them all.
package engine

import (
	"context"
	"net"
	"sync"
	"time"

	"github.com/rdmanet/rdmanet/internal/deadline"
	"github.com/rdmanet/rdmanet/internal/engine/onesided"
	"github.com/rdmanet/rdmanet/internal/engine/poller"
	"github.com/rdmanet/rdmanet/internal/fifo"
	"github.com/rdmanet/rdmanet/internal/transport/fabric"
)

// phase is how much of the transport is left. It only ever rises.
type phase uint8

const (
	connecting phase = iota // receives are posted, but nothing may be sent
	connected
	draining // the transport is down; the last arrivals are being collected
	finished // the endpoint is released, or about to be
)

// A Conn is one end of a connection. It is safe for concurrent use.
type Conn struct {
	// These never change once the Conn has been handed out.
	engine *Engine
	cfg    Config
	ep     fabric.Endpoint
	info   fabric.Info // with the addresses that the application sees
	member *poller.Member
	memory *onesided.Memory // nil without remote memory
	dialer bool
	trunk  uint64

	// writeMu keeps each Write in one piece, unless it is done without letting
	// go of mu. It is taken before mu.
	writeMu sync.Mutex

	mu    sync.Mutex // guards the rest, and serialises ep.Post
	phase phase
	life  lifetime
	batch fabric.Batch // the work that flush will post
	block []byte       // the registered memory that holds the small slots

	lender lender
	tx     sender
	rx     receiver
	closer closer
	prober prober

	reads, writes callers
	changed       poller.Cond // woken by all that neither Read nor Write waits for
	timer         connTimer
	stats         Stats
	keepAlive     net.KeepAliveConfig // as last set; a negative Count is the transport's own
	room          room
}

// room is where a connection's lists start out. As part of the Conn it costs no
// allocations, and lies close to the rest in memory.
type room struct {
	grants    [1]grant
	arrivals  [2]*slot
	inlined   [1]*slot
	freeSend  [sendSlots]*slot
	sends     [2]fabric.Send
	sendSlots [sendSlots]slot
	posted    [recvSlots]*slot
	freeRecv  [recvSlots]*slot
	recvs     [recvSlots]fabric.Recv
	recvSlots [recvSlots]slot
}

// callers is what the calls of Read share, or the calls of Write.
type callers struct {
	ready    poller.Cond
	deadline deadline.Deadline
	alarm    alarm
	active   int  // calls under way; of Write, those that hold writeMu
	copying  bool // one of them is copying to or from a slot without the lock
	disabled bool // reads: they return io.EOF, and whatever arrives is dropped

	// spins records whether spinning pays. A Read that awaits the reply to a Write
	// uses replySpins, since its wait may be short where the others are long.
	spins, replySpins poller.Backoff
	replyExpected     bool // there has been a Write since the last Read got bytes
}

// newConn takes a block of memory for ep and queues the first receives. If it
// fails, the caller still owns ep.
func (e *Engine) newConn(ep fabric.Endpoint, cfg Config, dialer bool) (*Conn, error) {
	blocks, slots := ep.Pools()
	block, key, err := blocks.Get()
	if err != nil {
		return nil, err
	}
	c := &Conn{engine: e, cfg: cfg, ep: ep, info: ep.Info(), dialer: dialer, trunk: lastTrunk.Add(1), block: block, lender: lender{pool: slots}}
	opts := cfg.options()
	c.member = poller.Of(ep.Queue(), poller.Options{Private: c.info.Soft, Yield: e.yield}).Join(poller.MemberConfig{
		Lock: &c.mu, Handler: (*handler)(c), Depth: opts.SendDepth + opts.RecvDepth, Spin: cfg.Spin,
	})
	r := &c.room
	c.batch.Recvs, c.batch.Sends = r.recvs[:0], r.sends[:0]
	c.tx = sender{
		batch: &c.batch, lender: &c.lender, tag: c.member.Tag(), maxInline: c.info.MaxInline,
		credit: credit{grants: fifo.Over(r.grants[:])}, inlined: r.inlined[:0],
		free: cutSlots(r.freeSend[:0], r.sendSlots[:], block[recvSlots*smallSlot:], key, smallSlot),
	}
	c.rx = receiver{
		inbox: inbox{
			lender: &c.lender, arrivals: fifo.Over(r.arrivals[:]),
			free: cutSlots(r.freeRecv[:0], r.recvSlots[:cfg.Slots], block, key, cfg.SlotSize),
		},
		posted: fifo.Over(r.posted[:]),
		size:   ringSize{grownRings: &e.grownRings, clock: e.clock, smallSlots: cfg.Slots, mayGrow: dialer},
		batch:  &c.batch, tag: c.member.Tag(), window: uint64(cfg.Window), limit: uint64(cfg.Window),
	}
	c.closer.linger, c.keepAlive = -1, cfg.initialKeepAlive()
	c.reads.deadline.Init(&c.mu, c.reads.ready.Wake)
	c.writes.deadline.Init(&c.mu, c.writes.ready.Wake)
	c.reads.alarm.Init(&c.mu, c.reads.ready.Wake)
	c.writes.alarm.Init(&c.mu, c.writes.ready.Wake)
	c.rx.refill()
	metrics.open.Add(1)
	return c, nil
}

// Info describes the connection.
func (c *Conn) Info() fabric.Info { return c.info }

func (c *Conn) now() time.Duration { return c.engine.clock.now() }

// unlock posts whatever has come due, and releases the lock.
func (c *Conn) unlock() {
	c.flush()
	c.mu.Unlock()
}

// unlocked runs f without the lock, and keeps the endpoint and every buffer
// alive meanwhile.
func (c *Conn) unlocked(f func()) {
	c.life.users++
	c.mu.Unlock()
	f()
	c.mu.Lock()
	if c.life.users--; c.phase == finished {
		c.changed.Wake()
	}
}

// copyFor copies src to dst for a call of Read or Write. For a long copy it drops
// the lock, so that the two directions run in parallel.
func (c *Conn) copyFor(who *callers, dst, src []byte) int {
	n := min(len(dst), len(src))
	if n <= smallSlot {
		return copy(dst, src)
	}
	who.copying = true
	c.unlocked(func() { copy(dst, src) })
	who.copying = false
	return n
}

// awaitChange waits until c.changed is woken or ctx is done.
func (c *Conn) awaitChange(ctx context.Context) { c.member.Wait(ctx, &c.changed, nil) }

func (c *Conn) wakeAll() {
	c.reads.ready.Wake()
	c.writes.ready.Wake()
	c.changed.Wake()
}

// SetReadDeadline is net.Conn's.
func (c *Conn) SetReadDeadline(t time.Time) error { return c.setDeadline(&c.reads, t) }

// SetWriteDeadline is net.Conn's.
func (c *Conn) SetWriteDeadline(t time.Time) error { return c.setDeadline(&c.writes, t) }

// setDeadline does not flush, since it makes nothing due and servers call it around every write.
func (c *Conn) setDeadline(who *callers, t time.Time) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.closer.inUse() {
		return net.ErrClosed
	}
	who.deadline.Set(t)
	return nil
}
