package onesided

import (
	"context"
	"fmt"
	"os"
	"slices"
	"syscall"

	"github.com/rdmanet/rdmanet/internal/engine/poller"
	"github.com/rdmanet/rdmanet/internal/transport/fabric"
)

// An Op is one operation on remote memory.
type Op struct {
	Kind   fabric.Op // any but OpSend
	Remote *Remote
	Off    int64

	// Buf is what a read fills or a write sends. If it lies in Region, the
	// device uses it in place; otherwise it is copied.
	Buf    []byte
	Region *Region

	Operand, Swap uint64
	Old           *uint64 // gets an atomic's result, unless nil

	fence   bool // takes effect after all earlier ones, as do all later ones
	pin     *pin // of Region, while the job runs
	ownsPin bool // pin serves this operation alone
}

// kinds is a set of kinds of operation.
type kinds uint8

const (
	reads kinds = 1 << iota
	writes
	atomics
)

// describe returns the kind of op, the right that it needs, and the earlier
// kinds that a device might let it overtake.
func (op *Op) describe() (kind kinds, needs fabric.Access, overtakes kinds) {
	switch op.Kind {
	case fabric.OpRead:
		return reads, fabric.RemoteRead, reads
	case fabric.OpWrite:
		return writes, fabric.RemoteWrite, reads | writes | atomics
	}
	return atomics, fabric.RemoteAtomic, reads | atomics
}

func (op *Op) check() error {
	w := op.Remote.grant
	kind, needs, _ := op.describe()
	size := int64(len(op.Buf))
	if kind == atomics {
		size = 8
	}
	switch {
	case kind == atomics && !op.Remote.m.atomics:
		return noAtomics(op.Remote.m.whyNoAtomics)
	case kind == reads && op.Region != nil && op.Region.readOnly:
		return errReadOnly
	case w.Access&needs == 0:
		return fabric.Failure(syscall.EACCES, "the grant does not allow this operation")
	case op.Off < 0 || op.Off > w.Size-size:
		return fabric.Failure(syscall.EINVAL, fmt.Sprintf("%d bytes at offset %d are outside the %d exported", size, op.Off, w.Size))
	case kind == atomics && op.Off%8 != 0:
		return fabric.Failure(syscall.EINVAL, fmt.Sprintf("offset %d of an atomic is not a multiple of 8", op.Off))
	}
	return nil
}

// A Job is a list of operations on one connection, started and awaited as one.
// The zero value is empty. Its owner calls Add, Start and Wait from one
// goroutine at a time, and Wait empties it again.
type Job struct {
	ops    []Op
	fence  bool // for the next Add
	direct bool // some operation has a Region

	// From Start to the end of Wait, the connection's lock guards the whole job.
	m           *Memory
	progress             // as posted
	proven      progress // as a read or an atomic behind it has shown to be done
	chunks      int      // in flight
	unconfirmed bool     // a write has been posted, and no read behind it
	begun       kinds    // posted since the job was last quiet
	fenced      kinds    // those of them that are behind a fence
	queued      bool     // in Memory.jobs
	done        bool
	err         error
	finished    poller.Cond
}

// A progress is a place in the operations of a job.
type progress struct {
	next   int // ops before this one
	offset int // and this much of that one
}

// Add appends op, unless it is sure to fail.
func (j *Job) Add(op Op) error {
	if err := op.check(); err != nil {
		return err
	}
	if kind, _, _ := op.describe(); kind != atomics && len(op.Buf) == 0 {
		return nil
	}
	op.fence, j.fence = j.fence, false
	j.direct = j.direct || op.Region != nil
	j.ops = append(j.ops, op)
	return nil
}

// Fence makes all operations added later take effect after all added so far.
func (j *Job) Fence() { j.fence = true }

// Start posts as much as it can. The rest follows in the background.
func (j *Job) Start() {
	if len(j.ops) == 0 {
		return
	}
	m := j.ops[0].Remote.m
	m.lock()
	defer m.unlock()
	j.m = m
	if j.direct {
		j.err = m.pinAll(j.ops)
	}
	if j.err == nil {
		j.err = m.admit(j)
	}
	j.done = j.err != nil
}

// Wait returns once the job is done or has failed, or ctx is done. The job's
// buffers are then the caller's again, unless they lie in a Region and the job
// failed: a transfer in place cannot be called back.
func (j *Job) Wait(ctx context.Context) error {
	if j.m == nil {
		j.Reset()
		return nil
	}
	m := j.m
	m.lock()
	for !j.done && ctx.Err() == nil {
		m.callers.Wait(ctx, &j.finished, &m.jobSpins)
	}
	if !j.done {
		m.finish(j, ctx.Err())
	}
	var idle []*pin
	for i := range j.ops {
		if op := &j.ops[i]; op.ownsPin {
			if op.pin.closeWhenIdle = op.pin.chunks > 0; !op.pin.closeWhenIdle {
				idle = append(idle, op.pin)
			}
		}
	}
	m.unlock()

	err := j.err
	for _, p := range idle {
		if closeErr := p.close(); err == nil {
			err = closeErr
		}
	}
	j.Reset()
	return err
}

// Reset empties a job that is not running.
func (j *Job) Reset() {
	clear(j.ops)
	j.ops, j.fence, j.direct = j.ops[:0], false, false
	j.m, j.progress, j.proven, j.chunks, j.unconfirmed, j.begun, j.fenced = nil, progress{}, progress{}, 0, false, 0, 0
	j.done, j.err = false, nil
}

// pinAll registers the regions of ops. It may drop the lock.
func (m *Memory) pinAll(ops []Op) (err error) {
	for i := range ops {
		switch op := &ops[i]; {
		case op.Region == nil:
		case op.Kind == fabric.OpRead && m.readsNeedWrite:
			// The peer learns this key and may write with it, so it covers
			// only these bytes, and only for this operation.
			op.pin, err = m.pin(op.Region, op.Buf, fabric.RemoteWrite)
			op.ownsPin = err == nil
		case op.Kind == fabric.OpRead:
			op.pin, err = m.pinLocal(localUse{op.Region, 0})
		default:
			op.pin, err = m.pinLocal(localUse{op.Region, op.Region.forReading()})
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// pinLocal returns the lasting registration for use, which gives the peer no rights.
func (m *Memory) pinLocal(use localUse) (*pin, error) {
	if p := m.local[use]; p != nil {
		return p, nil
	}
	m.withoutLock(m.setup.Lock)
	defer m.setup.Unlock()
	if p := m.local[use]; p != nil {
		return p, nil
	}
	p, err := m.pin(use.region, use.region.mem, use.access)
	if err == nil {
		m.local[use] = p
	}
	return p, err
}

// admit queues j, unless it cannot succeed.
func (m *Memory) admit(j *Job) error {
	if m.err != nil {
		return m.err
	}
	for i := range j.ops {
		switch op := &j.ops[i]; {
		case op.Remote.deadline.Passed():
			return os.ErrDeadlineExceeded
		case op.Remote.grant.revoked:
			return errRevoked
		case op.pin != nil && op.pin.dropped:
			return errRegionClosed
		}
	}
	m.enqueue(j)
	return nil
}

func (m *Memory) enqueue(j *Job) {
	if !j.queued {
		j.queued = true
		m.jobs.Push(j)
	}
}

// finish ends j. Chunks that are still in flight lose their tie to it.
func (m *Memory) finish(j *Job, err error) {
	j.done, j.err = true, err
	if j.queued {
		j.queued = false
		m.jobs.DeleteFunc(func(other *Job) bool { return other == j })
	}
	for i := 0; j.chunks > 0; i++ {
		if ch := &m.chunks[i]; ch.job == j {
			ch.job, ch.dst, ch.old = nil, nil, nil
			j.chunks--
		}
	}
	j.finished.Wake()
}

// failJobs ends every running job that has a matching operation.
func (m *Memory) failJobs(err error, match func(*Op) bool) {
	var jobs []*Job
	for i := range m.jobs.Len() {
		jobs = append(jobs, *m.jobs.At(i))
	}
	for i := range m.chunks {
		if j := m.chunks[i].job; j != nil {
			jobs = append(jobs, j)
		}
	}
	for _, j := range jobs {
		if !j.done && slices.ContainsFunc(j.ops, func(op Op) bool { return match(&op) }) {
			m.finish(j, err)
		}
	}
}
