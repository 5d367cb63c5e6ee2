package rdmanet

import (
	"cmp"
	"context"
	"errors"

	"github.com/rdmanet/rdmanet/internal/engine/onesided"
	"github.com/rdmanet/rdmanet/internal/transport/fabric"
)

// A Batch is a list of operations on remote memory that are posted together.
// They may span connections, and take effect in any order unless [Batch.Fence]
// sets one. The zero value is empty, and Wait empties it again; a batch that is
// reused does not allocate. It is not safe for concurrent use.
//
// From when an operation is added until Wait returns, the caller must leave its
// buffer and its result alone. If any operation is out of range, misaligned or
// not granted, none is started, and Wait reports it.
type Batch struct {
	parts   []*part // the first len(byConn) are in use
	byConn  map[*Conn]*part
	err     error
	started bool
}

// A part is a batch's operations on one connection.
type part struct {
	conn *Conn
	job  onesided.Job
}

// Read adds a read of len(p) bytes at off in r.
func (b *Batch) Read(r *Remote, p []byte, off int64) {
	b.add(r, onesided.Op{Kind: fabric.OpRead, Off: off, Buf: p})
}

// Write adds a write of p at off in r.
func (b *Batch) Write(r *Remote, p []byte, off int64) {
	b.add(r, onesided.Op{Kind: fabric.OpWrite, Off: off, Buf: p})
}

// ReadInto adds a read of n bytes at off in r straight into dst at dstOff,
// without a copy. Its first use of dst on a connection locks all of dst for as
// long as both last. If the batch fails, bytes may still arrive after Wait.
func (b *Batch) ReadInto(r *Remote, off int64, dst *Region, dstOff, n int) {
	b.addDirect(r, onesided.Op{Kind: fabric.OpRead, Off: off}, dst, dstOff, n)
}

// WriteFrom adds a write to off in r of n bytes straight from src at srcOff. It
// is as ReadInto in the other direction.
func (b *Batch) WriteFrom(r *Remote, off int64, src *Region, srcOff, n int) {
	b.addDirect(r, onesided.Op{Kind: fabric.OpWrite, Off: off}, src, srcOff, n)
}

// FetchAdd adds a [Remote.FetchAdd]. Its result goes to *old, unless old is nil.
func (b *Batch) FetchAdd(r *Remote, off int64, delta uint64, old *uint64) {
	b.add(r, onesided.Op{Kind: fabric.OpFetchAdd, Off: off, Operand: delta, Old: old})
}

// CompareAndSwap adds a [Remote.CompareAndSwap]. Its result goes to *old,
// unless old is nil.
func (b *Batch) CompareAndSwap(r *Remote, off int64, want, set uint64, old *uint64) {
	b.add(r, onesided.Op{Kind: fabric.OpCompareSwap, Off: off, Operand: want, Swap: set, Old: old})
}

// Fence makes the operations added later take effect after those added so far
// on the same connection. It costs nothing where devices keep that order anyway:
// a read after a write or an atomic, and an atomic after a write. Any other
// order costs a round trip.
func (b *Batch) Fence() {
	b.mustBeIdle()
	for _, p := range b.inUse() {
		p.job.Fence()
	}
}

// Start posts the operations and returns without waiting for them. Wait must follow.
func (b *Batch) Start() {
	b.mustBeIdle()
	b.started = true
	if b.err == nil {
		for _, p := range b.inUse() {
			p.job.Start()
		}
	}
}

// Wait starts the batch if need be, and returns once every operation is done or
// has failed, or ctx is done. A failure on one connection does not stop the work
// on the others; the error joins a [*net.OpError] for each that failed.
func (b *Batch) Wait(ctx context.Context) error {
	if !b.started {
		b.err = cmp.Or(b.err, ctx.Err())
		b.Start()
	}
	err := b.err
	for _, p := range b.inUse() {
		if jobErr := p.job.Wait(ctx); jobErr != nil {
			err = errors.Join(err, p.conn.wrap("batch", jobErr))
		}
		p.conn = nil
	}
	clear(b.byConn)
	b.err, b.started = nil, false
	return err
}

func (b *Batch) inUse() []*part { return b.parts[:len(b.byConn)] }

func (b *Batch) mustBeIdle() {
	if b.started {
		panic("rdmanet: Batch used between Start and Wait")
	}
}

func (b *Batch) addDirect(r *Remote, op onesided.Op, local *Region, off, n int) {
	if local.isMissing() {
		b.reject(r, errNoRegion)
		return
	}
	buf, err := local.r.Slice(off, n)
	if err != nil {
		b.reject(r, err)
		return
	}
	op.Region, op.Buf = local.r, buf
	b.add(r, op)
}

func (b *Batch) add(r *Remote, op onesided.Op) {
	b.mustBeIdle()
	p := b.byConn[r.conn]
	if p == nil {
		if b.byConn == nil {
			b.byConn = map[*Conn]*part{}
		}
		if len(b.parts) == len(b.byConn) {
			b.parts = append(b.parts, new(part))
		}
		p = b.parts[len(b.byConn)]
		p.conn, b.byConn[r.conn] = r.conn, p
	}
	op.Remote = r.r
	if err := p.job.Add(op); err != nil {
		b.reject(r, err)
	}
}

func (b *Batch) reject(r *Remote, err error) {
	if b.err == nil {
		b.err = r.conn.wrap("batch", err)
	}
}
