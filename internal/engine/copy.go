package engine

import (
	"errors"
	"io"
	"sync"

	"github.com/rdmanet/rdmanet/internal/engine/wire"
)

// CopyFrom and CopyTo lend a large slot to the other side of the copy, so that
// bulk passes through no buffer. The other side may block for as long as it likes,
// so a slot on loan belongs to neither ring and holds up no frame.
//
// Short pieces go through ordinary memory, where copying them costs little.

const (
	copySize = largeSlot - wire.HeaderSize

	// bulkRead is how much a Read must yield for the next one to get a slot. A source
	// with less than that has probably run dry, and the next Read may block for long.
	bulkRead = copySize / 4
)

var copyBuffers = sync.Pool{New: func() any { return new([copySize]byte) }}

var errBadCount = errors.New("a Read or Write returned an impossible count")

// CopyFrom writes what r yields until io.EOF. It returns r's error and its own
// apart, and at most one of them.
func (c *Conn) CopyFrom(r io.Reader) (total int64, readErr, writeErr error) {
	for bulk := false; readErr == nil && writeErr == nil; {
		var read, written int
		if s := c.lendSendSlot(bulk); s != nil {
			read, written, readErr, writeErr = c.readIntoSlot(r, s)
		} else {
			read, written, readErr, writeErr = c.readIntoBuffer(r)
		}
		total, bulk = total+int64(written), read >= bulkRead
	}
	if writeErr != nil || readErr == io.EOF { //nolint:errorlint // only the bare EOF is an orderly end
		readErr = nil
	}
	return total, readErr, writeErr
}

func checkedRead(r io.Reader, p []byte) (int, error) {
	n, err := r.Read(p)
	if n < 0 || n > len(p) {
		return 0, errBadCount
	}
	return n, err
}

func (c *Conn) readIntoBuffer(r io.Reader) (read, written int, readErr, writeErr error) {
	buf := copyBuffers.Get().(*[copySize]byte)
	defer copyBuffers.Put(buf)
	if read, readErr = checkedRead(r, buf[:]); read > 0 {
		written, writeErr = c.Write(buf[:read])
	}
	return read, written, readErr, writeErr
}

// lendSendSlot returns a large slot, if one is wanted and can be had.
func (c *Conn) lendSendSlot(wanted bool) *slot {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !wanted || c.phase != connected {
		return nil
	}
	s := c.lender.borrow()
	if s != nil {
		c.life.loans++
	}
	return s
}

// endLoan takes back a slot that was lent, or nil if the sender has adopted it.
func (c *Conn) endLoan(s *slot) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if s != nil {
		c.lender.giveBack(s)
	}
	if c.life.loans--; c.life.loans == 0 && c.life.closeAfterLoans {
		go c.closeEndpoint()
	}
}

// readIntoSlot has r fill s, and sends s as a frame if the peer's slots are large
// enough. Otherwise the bytes are written as usual.
func (c *Conn) readIntoSlot(r io.Reader, s *slot) (read, written int, readErr, writeErr error) {
	defer func() { c.endLoan(s) }()
	body := s.buf[wire.HeaderSize:]
	read, readErr = checkedRead(r, body)
	if read > smallSlot && c.sendSlot(s, read) {
		s, written = nil, read
	} else if read > 0 {
		written, writeErr = c.Write(body[:read])
	}
	return read, written, readErr, writeErr
}

// sendSlot sends s with its body of n bytes as one frame, and reports whether it
// could. It waits while the peer has no slot, but not for any other reason.
func (c *Conn) sendSlot(s *slot, n int) bool {
	c.mu.Lock()
	c.excludeWriters()
	defer c.admitWriters()
	c.tx.startWrite(n)
	for c.flush(); c.writeErr() == nil && !c.tx.credit.hasSpareSlot(); {
		c.awaitRoom()
	}
	if c.writeErr() != nil || c.phase != connected || !c.tx.adopt(s, n) {
		return false
	}
	c.sendFullFrame()
	return true
}

// CopyTo gives w the stream until its end. It returns its own error and w's apart,
// and at most one of them.
func (c *Conn) CopyTo(w io.Writer) (total int64, readErr, writeErr error) {
	for readErr == nil && writeErr == nil {
		var n int
		n, readErr, writeErr = c.writePiece(w)
		total += int64(n)
	}
	if readErr == io.EOF { //nolint:errorlint // only the bare EOF is an orderly end
		readErr = nil
	}
	return total, readErr, writeErr
}

// writePiece waits for bytes, and gives them to w in one call.
func (c *Conn) writePiece(w io.Writer) (n int, readErr, writeErr error) {
	c.mu.Lock()
	c.reads.active++
	if readErr = c.awaitBytes(); readErr != nil {
		c.endRead()
		return 0, readErr, nil
	}
	var piece []byte
	if s := c.takeBulkSlot(); s != nil {
		c.life.loans++
		defer c.endLoan(s)
		piece = s.unread()
	} else {
		buf := copyBuffers.Get().(*[copySize]byte)
		defer copyBuffers.Put(buf)
		piece = buf[:c.take(buf[:])]
	}
	c.endRead()

	switch n, writeErr = w.Write(piece); {
	case n < 0 || n > len(piece):
		return 0, nil, errBadCount
	case n < len(piece) && writeErr == nil:
		writeErr = io.ErrShortWrite
	}
	return n, nil, writeErr
}

// takeBulkSlot takes the slot of the oldest unread bytes, if they are many.
func (c *Conn) takeBulkSlot() *slot {
	if len(c.rx.peek()) <= smallSlot {
		return nil
	}
	return c.rx.takeLargeSlot()
}
