package rdmanet

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"slices"
	"sync"
	"syscall"

	"github.com/rdmanet/rdmanet/internal/transport/fabric"
)

const (
	lengthSize = 4

	// joinUpTo is the largest message that is copied behind its length, on a
	// connection that cannot write both at once.
	joinUpTo = 16 << 10

	// growStep is how much memory a peer's claim alone can make a reader allocate.
	growStep = 64 << 10
)

// A MessageConn sends whole messages over any [net.Conn]: each is a 4-byte
// big-endian length and then that many bytes. It is safe for concurrent use.
// Deadlines and Close are those of the underlying connection, which nothing
// else may read or write meanwhile.
type MessageConn struct {
	conn    net.Conn
	maxSize int

	writeMu  sync.Mutex // guards these
	joined   []byte
	writeErr error // set once a message has been cut short

	readMu  sync.Mutex // guards these
	length  [lengthSize]byte
	have    int    // bytes of length
	partial []byte // of a message whose read failed; not the caller's memory
}

// NewMessageConn returns a MessageConn for messages of up to maxSize bytes. It
// panics if maxSize is negative.
func NewMessageConn(c net.Conn, maxSize int) *MessageConn {
	if maxSize < 0 {
		panic("rdmanet: negative message size")
	}
	return &MessageConn{conn: c, maxSize: int(min(uint64(maxSize), math.MaxUint32))}
}

func (m *MessageConn) tooLong(size uint64) error {
	return fabric.Failure(syscall.EMSGSIZE, fmt.Sprintf("%d bytes, where the limit is %d", size, m.maxSize))
}

// WriteMessage sends p, which may be empty, as one message. One that is too long
// fails with EMSGSIZE and sends nothing. If a write fails in mid-message, as on
// a timeout, so do all later ones, since the peer would misread them.
func (m *MessageConn) WriteMessage(p []byte) error {
	if len(p) > m.maxSize {
		return m.tooLong(uint64(len(p)))
	}
	m.writeMu.Lock()
	defer m.writeMu.Unlock()
	if m.writeErr != nil {
		return m.writeErr
	}
	n, err := m.write(p)
	if err != nil && n > 0 {
		// Not wrapped: a timeout would invite the caller to try again.
		m.writeErr = errors.New("an earlier message was cut short: " + err.Error())
	}
	return err
}

func (m *MessageConn) write(p []byte) (int64, error) {
	m.joined = binary.BigEndian.AppendUint32(m.joined[:0], uint32(len(p)))
	if c, ok := m.conn.(*Conn); ok {
		return c.WriteBuffers(net.Buffers{m.joined, p})
	}
	head := min(len(p), joinUpTo)
	m.joined = append(m.joined, p[:head]...)
	n, err := m.conn.Write(m.joined)
	if err != nil || head == len(p) {
		return int64(n), err
	}
	rest, err := m.conn.Write(p[head:])
	return int64(n + rest), err
}

// ReadMessage appends the next message to buf[:0] and returns the result. It
// allocates only if the message does not fit.
//
// After a timeout, the next call resumes the same message, with any buffer. The
// end of the stream is io.EOF between messages and io.ErrUnexpectedEOF inside
// one. A length beyond the limit fails this call and all later ones with EMSGSIZE.
func (m *MessageConn) ReadMessage(buf []byte) ([]byte, error) {
	m.readMu.Lock()
	defer m.readMu.Unlock()
	n, err := io.ReadFull(m.conn, m.length[m.have:])
	if m.have += n; err != nil {
		return buf[:0], m.cutShort(err)
	}
	claimed := uint64(binary.BigEndian.Uint32(m.length[:]))
	if claimed > uint64(m.maxSize) {
		return buf[:0], m.tooLong(claimed)
	}

	size, msg, resumed := int(claimed), buf[:0], m.partial != nil
	if resumed {
		msg = m.partial
	}
	for len(msg) < size {
		if len(msg) == cap(msg) {
			msg = slices.Grow(msg, min(size-len(msg), max(len(msg), growStep)))
		}
		n, err := io.ReadFull(m.conn, msg[len(msg):min(size, cap(msg))])
		if msg = msg[:len(msg)+n]; err != nil {
			if m.partial = msg; !resumed {
				m.partial = append([]byte(nil), msg...)
			}
			return buf[:0], m.cutShort(err)
		}
	}
	m.have, m.partial = 0, nil
	if resumed && size <= cap(buf) {
		msg = append(buf[:0], msg...)
	}
	return msg, nil
}

func (m *MessageConn) cutShort(err error) error {
	if err == io.EOF && m.have > 0 { //nolint:errorlint // io.ReadFull returns it bare
		return io.ErrUnexpectedEOF
	}
	return err
}
