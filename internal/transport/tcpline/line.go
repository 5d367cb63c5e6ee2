// Package tcpline shares the TCP connection that a trunk on "auto" or "verbs" keeps open. That
// connection is called the trunk's line. Its end shows that the peer has gone, and it carries
// channels: byte streams on which the two ends can make another link when the last has failed.
//
// A channel has no flow control. One that has many unread bytes holds up the line.
package tcpline

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"syscall"
	"time"

	"github.com/rdmanet/rdmanet/internal/os/sockets"
)

const (
	headerSize = 8
	maxBody    = 1<<16 - 1

	// These bound what a peer can make a line hold.
	maxChannels = 16
	maxUnsent   = 4 << 20

	// closeTimeout is how long Close lets the last frames wait for the kernel.
	closeTimeout = time.Second
)

// A kind is the type of a frame.
type kind uint8

const (
	kindOpen  kind = 1 + iota // the dialer opens a channel
	kindData                  // the body is bytes of a channel
	kindClose                 // the sender has closed a channel
	kindLost                  // the listener has lost a link, whose number is in the channel's place
)

// A Purpose says what a channel will carry.
type Purpose uint8

// The purposes.
const (
	Meeting Purpose = 1 + iota // a meeting of the network "verbs"
	Soft                       // a link in user-space iWARP
)

// ErrHangUp says that the peer has closed the line, or that its process has ended.
var ErrHangUp = errors.New("the peer has closed the trunk's TCP connection")

// An Owner hears what happens on a line. Its methods are called without any lock, and must not wait.
type Owner interface {
	// ChannelOpened gives it a channel that the peer has opened, which it must close.
	ChannelOpened(*Channel, Purpose)

	// LinkLost passes on the peer's call of ReportLoss.
	LinkLost(number uint32)

	// LineEnded is called once, with ErrHangUp or the failure.
	LineEnded(error)
}

// A Holder is an endpoint that has made a line. Unless that is adopted, it ends with the endpoint.
type Holder interface{ Line() *Line }

// A Line is one end of a line. It is safe for concurrent use.
type Line struct {
	conn *net.TCPConn

	mu       sync.Mutex // guards the rest, and the channels' fields
	changed  sync.Cond  // bytes have been written, have arrived or have been read, or something has ended
	owner    Owner
	channels map[uint32]*Channel // that are open at this end
	lastID   uint32
	err      error // why the line has ended
	closed   bool

	unsent          []byte
	queued, written uint64 // totals of bytes
	writing         bool   // the goroutine write is running
}

// New returns a line that owns conn. It has channel 0 open if withFirst is set, and otherwise first is nil.
func New(conn *net.TCPConn, withFirst bool) (l *Line, first *Channel) {
	l = &Line{conn: conn, channels: map[uint32]*Channel{}}
	l.changed.L = &l.mu
	if withFirst {
		first = l.addChannel(0)
	}
	go l.read()
	return l, first
}

// KeepAlive returns the keepalive for a line. It keeps firewalls from forgetting an idle one.
// Whether the peer lives is for the trunk's link to say, so TCP is given two hours.
func KeepAlive(enable bool) net.KeepAliveConfig {
	return net.KeepAliveConfig{Enable: enable, Idle: time.Minute, Interval: time.Minute, Count: 120}
}

// SetKeepAlive sets the keepalive of the TCP connection.
func (l *Line) SetKeepAlive(k net.KeepAliveConfig) {
	_ = l.conn.SetKeepAliveConfig(k) // it fails only for a socket that has ended, which the owner is told
}

// Adopt gives the line an owner, who must close it. It returns why the line has ended, if it has.
func (l *Line) Adopt(owner Owner) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.owner = owner
	return l.err
}

// Open opens a channel. Only the dialer may. On a line that has ended, the channel has too.
func (l *Line) Open(purpose Purpose) *Channel {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.lastID++
	l.send(kindOpen, purpose, l.lastID, nil)
	return l.addChannel(l.lastID)
}

// ReportLoss tells the peer that the link with that number has failed.
func (l *Line) ReportLoss(number uint32) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.send(kindLost, 0, number, nil)
}

// Close ends the line behind the frames that it has been given. It does not wait.
func (l *Line) Close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.close()
}

// Reset is Close for a line whose frames no longer matter. It leaves no TIME_WAIT behind.
func (l *Line) Reset() {
	_ = l.conn.SetLinger(0) // it fails only for a closed socket
	l.Close()
}

func (l *Line) close() {
	l.closed = true
	l.changed.Broadcast()
	if l.writing {
		_ = l.conn.SetWriteDeadline(time.Now().Add(closeTimeout)) // it fails only for a closed socket
	} else {
		_ = l.conn.Close() // a second call fails, and does no harm
	}
}

// send queues a frame. The lock is held.
func (l *Line) send(k kind, purpose Purpose, id uint32, body []byte) {
	if len(l.unsent) > maxUnsent { // the peer asks for answers, and reads none
		l.close()
	}
	if l.closed || l.err != nil {
		return
	}
	header := uint64(k)<<56 | uint64(purpose)<<48 | uint64(len(body))<<32 | uint64(id)
	l.unsent = append(binary.BigEndian.AppendUint64(l.unsent, header), body...)
	l.queued += uint64(headerSize + len(body))
	if !l.writing {
		l.writing = true
		go l.write()
	}
}

// write has TCP transmit the queued frames. After a failure it drops them, and read reports why.
func (l *Line) write() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for len(l.unsent) > 0 {
		frames := l.unsent
		l.unsent = nil
		l.mu.Unlock()
		n, _ := l.conn.Write(frames)
		sockets.AwaitSent(l.conn)
		l.mu.Lock()
		l.written += uint64(n)
		l.changed.Broadcast()
	}
	if l.writing = false; l.closed {
		l.close()
	}
}

// read handles frames until the line ends, and then ends its channels.
func (l *Line) read() {
	var err error
	for err == nil {
		err = l.readFrame()
	}
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, syscall.ECONNRESET) {
		err = ErrHangUp
	}
	l.mu.Lock()
	l.err = err
	l.close()
	owner := l.owner
	l.mu.Unlock()
	if owner != nil {
		owner.LineEnded(err)
	}
}

var bodies = sync.Pool{New: func() any { return new([maxBody]byte) }}

func (l *Line) readFrame() error {
	var header [headerSize]byte
	if _, err := io.ReadFull(l.conn, header[:]); err != nil {
		return err
	}
	k, purpose := kind(header[0]), Purpose(header[1])
	size, id := binary.BigEndian.Uint16(header[2:]), binary.BigEndian.Uint32(header[4:])
	l.mu.Lock()
	c, owner := l.channels[id], l.owner
	l.mu.Unlock()
	switch {
	case k == kindData:
		return l.readBody(c, int(size))
	case size != 0 || k < kindOpen || k > kindLost || k == kindOpen && c != nil:
		return fmt.Errorf("%w: frame of type %d with %d bytes on the trunk's TCP connection", syscall.EPROTO, k, size)
	case k == kindOpen:
		l.accept(id, purpose)
	case k == kindClose && c != nil:
		l.mu.Lock()
		c.atEOF = true
		l.changed.Broadcast()
		l.mu.Unlock()
	case k == kindLost && owner != nil:
		owner.LinkLost(id)
	}
	return nil
}

// readBody gives the next bytes to the reader of c. If c is nil, they are dropped.
func (l *Line) readBody(c *Channel, size int) error {
	buf := bodies.Get().(*[maxBody]byte)
	defer bodies.Put(buf)
	_, err := io.ReadFull(l.conn, buf[:size])
	if err == nil && c != nil {
		c.receive(buf[:size])
	}
	return err
}

// accept hands the owner a channel that the peer has opened, or else closes it.
func (l *Line) accept(id uint32, purpose Purpose) {
	l.mu.Lock()
	owner := l.owner
	if owner == nil || len(l.channels) >= maxChannels {
		l.send(kindClose, 0, id, nil)
		l.mu.Unlock()
		return
	}
	c := l.addChannel(id)
	l.mu.Unlock()
	owner.ChannelOpened(c, purpose)
}
