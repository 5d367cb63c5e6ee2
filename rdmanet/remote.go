package rdmanet

import (
	"context"
	"io"
	"sync"
	"time"

	"github.com/rdmanet/rdmanet/internal/engine/onesided"
	"github.com/rdmanet/rdmanet/internal/transport/fabric"
)

// A Remote is memory that a peer has exported. Any number of goroutines may use
// it at once, and on a card that costs the peer no CPU.
//
// An operation that is out of range or misaligned fails with EINVAL, and one that
// is not granted, or no longer, with EACCES. The connection lives on. An
// operation that meets a timeout or a revocation may have taken effect, in whole
// or in part.
type Remote struct {
	conn *Conn
	r    *onesided.Remote
}

var _ interface {
	io.ReaderAt
	io.WriterAt
} = (*Remote)(nil)

// Import returns the memory for which the peer of c made token. The first Import
// on a connection locks 256 KiB for its transfers.
func (c *Conn) Import(token []byte) (*Remote, error) {
	memory, err := c.s.Memory()
	if err != nil {
		return nil, c.wrap("import", err)
	}
	r, err := memory.Import(token)
	if err != nil {
		return nil, c.wrap("import", err)
	}
	return &Remote{c, r}, nil
}

// Size returns the length of the memory in bytes.
func (r *Remote) Size() int64 { return r.r.Size() }

// SetDeadline sets when operations on r, present and future, fail with
// [os.ErrDeadlineExceeded]. The connection's own deadlines do not apply to them.
func (r *Remote) SetDeadline(t time.Time) error { return r.conn.wrap("set", r.r.SetDeadline(t)) }

// ReadAt implements [io.ReaderAt], so a read that crosses the end returns what
// lies before it, and io.EOF. A read may see part of a concurrent write.
func (r *Remote) ReadAt(p []byte, off int64) (int, error) {
	var end error
	if size := r.Size(); off >= 0 && int64(len(p)) > size-off {
		off = min(off, size)
		p, end = p[:size-off], io.EOF
	}
	if _, err := r.do(context.Background(), "read", onesided.Op{Kind: fabric.OpRead, Off: off, Buf: p}); err != nil {
		return 0, err
	}
	return len(p), end
}

// WriteAt implements [io.WriterAt]. It returns once the bytes are in the peer's
// memory. A write that would cross the end writes nothing.
func (r *Remote) WriteAt(p []byte, off int64) (int, error) {
	if _, err := r.do(context.Background(), "write", onesided.Op{Kind: fabric.OpWrite, Off: off, Buf: p}); err != nil {
		return 0, err
	}
	return len(p), nil
}

// FetchAdd adds delta to the 8 bytes at off, a multiple of 8, and returns their
// old value. It is atomic against other remote atomics through the same device,
// but perhaps not against the owner's CPU. Where a device has no atomics, the
// error matches [errors.ErrUnsupported].
func (r *Remote) FetchAdd(ctx context.Context, off int64, delta uint64) (old uint64, err error) {
	return r.do(ctx, "fetch-add", onesided.Op{Kind: fabric.OpFetchAdd, Off: off, Operand: delta})
}

// CompareAndSwap stores set in the 8 bytes at off if they hold want, and returns
// their old value either way. It is atomic as FetchAdd is.
func (r *Remote) CompareAndSwap(ctx context.Context, off int64, want, set uint64) (old uint64, err error) {
	return r.do(ctx, "compare-and-swap", onesided.Op{Kind: fabric.OpCompareSwap, Off: off, Operand: want, Swap: set})
}

// A single is a job of one operation, with a place for its result.
type single struct {
	job onesided.Job
	old uint64
}

var singles = sync.Pool{New: func() any { return new(single) }}

func (r *Remote) do(ctx context.Context, name string, op onesided.Op) (uint64, error) {
	s := singles.Get().(*single)
	defer singles.Put(s)
	op.Remote, op.Old = r.r, &s.old
	err := ctx.Err()
	if err == nil {
		err = s.job.Add(op)
	}
	if err == nil {
		s.job.Start()
		err = s.job.Wait(ctx)
	}
	if err != nil {
		return 0, r.conn.wrap(name, err)
	}
	return s.old, nil
}
