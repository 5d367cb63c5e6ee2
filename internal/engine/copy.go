package engine

import (
	"errors"
	"io"
	"sync"

	"github.com/rdmanet/rdmanet/internal/engine/link"
	"github.com/rdmanet/rdmanet/internal/engine/trunk"
)

// CopyFrom and CopyTo lend a large slot to the other side of the copy, so that
// bulk passes through no buffer. The other side may block for as long as it likes,
// so a slot on loan belongs to no ring and holds up no message.
//
// Short pieces go through ordinary memory, where copying them costs little.

const (
	copySize = 64 << 10

	// bulkRead is how much a Read must yield for the next one to get a slot. A source
	// with less than that has probably run dry, and the next Read may block for long.
	bulkRead = copySize / 4
)

var copyBuffers = sync.Pool{New: func() any { return new([copySize]byte) }}

var errBadCount = errors.New("a Read or Write returned an impossible count")

// A loan is memory for bytes on their way to a Write: a large slot, or else a buffer.
type loan struct {
	slot   *link.Slot
	buffer *[copySize]byte
	bytes  []byte
}

// lend returns a slot if one is wanted and can be had. The lock is held.
func (c *Conn) lend(wantSlot bool) (l loan) {
	if wantSlot {
		l.slot = c.runner.link.Lend()
	}
	if l.slot != nil {
		l.bytes = l.slot.Body()
	} else {
		l.buffer = copyBuffers.Get().(*[copySize]byte)
		l.bytes = l.buffer[:]
	}
	return l
}

// takeBack ends a loan, unless the link has taken its slot. The lock is held.
func (c *Conn) takeBack(l *loan) {
	if l.slot != nil {
		l.slot.Return()
	} else if l.buffer != nil {
		copyBuffers.Put(l.buffer)
	}
}

// writeLoan writes the first n bytes of l, for a call that has entered.
func (c *Conn) writeLoan(k *writeCall, l *loan, n int) (int, error) {
	left, err := c.send(k, trunk.Write{Bytes: l.bytes[:n], Filled: l.slot})
	l.slot = left.Filled
	if err == nil {
		err = c.awaitDevice(k)
	}
	return n - len(left.Bytes), err
}

// CopyFrom writes what r yields until io.EOF. It returns r's error and its own
// apart, and at most one of them.
func (c *Conn) CopyFrom(r io.Reader) (total int64, readErr, writeErr error) {
	for bulk := false; readErr == nil && writeErr == nil; {
		var read, written int
		read, written, readErr, writeErr = c.copyPieceFrom(r, bulk)
		total, bulk = total+int64(written), read >= bulkRead
	}
	if writeErr != nil || readErr == io.EOF { //nolint:errorlint // only the bare EOF is an orderly end
		readErr = nil
	}
	return total, readErr, writeErr
}

// copyPieceFrom writes what one Read of from yields.
func (c *Conn) copyPieceFrom(from io.Reader, bulk bool) (read, written int, readErr, writeErr error) {
	r, k := c.runner, writeCall{call: call{who: &c.writes, timeout: forever}}
	r.mu.Lock()
	defer r.unlock()
	l := c.lend(bulk)
	defer c.takeBack(&l)
	r.withoutLock(func() { read, readErr = from.Read(l.bytes) })
	switch {
	case read < 0 || read > len(l.bytes):
		return 0, 0, errBadCount, nil
	case read == 0:
		return 0, 0, readErr, nil
	}
	written, writeErr = c.beginWrite(&k, read)
	if k.entered {
		written, writeErr = c.writeLoan(&k, &l, read)
		c.writes.leave()
	}
	return read, written, readErr, writeErr
}

// withoutLock runs f, which may block or panic. Unlike an endpoint's unlocked, it lets the
// link end meanwhile.
func (r *runner) withoutLock(f func()) {
	r.unlock()
	defer r.mu.Lock()
	f()
}

// CopyTo gives w the stream until its end. It returns its own error and w's apart,
// and at most one of them.
func (c *Conn) CopyTo(w io.Writer) (total int64, readErr, writeErr error) {
	for readErr == nil && writeErr == nil {
		var n int
		n, readErr, writeErr = c.copyPieceTo(w)
		total += int64(n)
	}
	if readErr == io.EOF { //nolint:errorlint // only the bare EOF is an orderly end
		readErr = nil
	}
	return total, readErr, writeErr
}

// copyPieceTo waits for bytes, and gives them to w in one call.
func (c *Conn) copyPieceTo(w io.Writer) (n int, readErr, writeErr error) {
	r, s, k := c.runner, &c.stream, call{who: &c.reads, timeout: forever}
	r.mu.Lock()
	defer r.unlock()
	readErr = c.enter(&k)
	if readErr != nil {
		return 0, readErr, nil
	}
	s.SetReading(true)
	_, readErr = c.awaitBytes(&k, nil)
	var bytes []byte
	switch {
	case readErr != nil:
	case s.NextIsLong():
		piece := s.Detach()
		defer s.Free(piece)
		bytes = piece.Bytes()
	default:
		l := c.lend(false)
		defer c.takeBack(&l)
		bytes = l.bytes[:s.Read(l.bytes)]
	}
	c.endRead()
	if readErr != nil {
		return 0, readErr, nil
	}

	r.withoutLock(func() { n, writeErr = w.Write(bytes) })
	switch {
	case n < 0 || n > len(bytes):
		return 0, nil, errBadCount
	case n < len(bytes) && writeErr == nil:
		writeErr = io.ErrShortWrite
	}
	return n, nil, writeErr
}
