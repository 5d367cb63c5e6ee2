package handle

import (
	"errors"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/rdmanet/rdmanet/internal/engine"
)

// maxTransfer keeps the length of one system call within 32 bits.
const maxTransfer = 1 << 30

// A tcpConn is a stream over TCP. It makes the system calls itself, because
// package net does not try a call whose deadline has passed.
type tcpConn struct {
	*net.TCPConn
	raw       syscall.RawConn
	writeTurn chan struct{} // holds a token while no Write is under way

	// broken is the first failure. The kernel reports it to one call only, and a later
	// read would take the connection to have ended in order.
	broken atomic.Pointer[error]

	// calling is shared from a system call until its failure is in broken. A read that finds the end
	// of the stream takes it alone, and so sees a failure that another call has just been given.
	calling sync.RWMutex

	mu    sync.Mutex                       // guards waits
	waits [engine.Directions]chan struct{} // nil, or closed when the wait under way ends
}

// newTCPConn owns c, even if it fails.
func newTCPConn(c *net.TCPConn) (*tcpConn, error) {
	raw, err := c.SyscallConn()
	if err == nil {
		err = setNonBlocking(raw)
	}
	if err != nil {
		_ = c.Close()
		return nil, err
	}
	t := &tcpConn{TCPConn: c, raw: raw, writeTurn: make(chan struct{}, 1)}
	t.writeTurn <- struct{}{}
	return t, nil
}

// transfer makes one successful call of move, which never waits.
func (t *tcpConn) transfer(d engine.Direction, move func(uintptr, []byte) (int, error), p []byte, limit limit) (n int, err error) {
	p = p[:min(len(p), maxTransfer)]
	for {
		if n, err = t.try(move, p); !errors.Is(err, errSocketNotReady) {
			return n, err
		}
		if limit.left() == 0 || !limit.await(t.wait(d)) {
			return 0, engine.ErrNotReady
		}
	}
}

func (t *tcpConn) try(move func(uintptr, []byte) (int, error), p []byte) (n int, err error) {
	t.calling.RLock()
	defer t.calling.RUnlock()
	switch closed := t.raw.Control(func(fd uintptr) { n, err = move(fd, p) }); {
	case closed != nil:
		return 0, net.ErrClosed
	case err == nil:
		return n, nil
	case errors.Is(err, errSocketNotReady):
		return 0, err
	}
	return 0, t.noteFailure(err)
}

// noteFailure returns the first failure. EPIPE is none, since reading can go on.
func (t *tcpConn) noteFailure(err error) error {
	if Errno(err) != syscall.EPIPE {
		t.broken.CompareAndSwap(nil, &err)
	}
	if first := t.broken.Load(); first != nil {
		return *first
	}
	return err
}

func (t *tcpConn) ReadWithin(p []byte, timeout time.Duration) (int, error) {
	n, err := t.transfer(engine.Reading, readSocket, p, startLimit(timeout))
	if n > 0 || err != nil {
		return n, err
	}
	t.calling.Lock()
	defer t.calling.Unlock()
	if first := t.broken.Load(); first != nil {
		return 0, *first
	}
	return 0, io.EOF
}

func (t *tcpConn) WriteWithin(p []byte, timeout time.Duration) (n int, err error) {
	limit := startLimit(timeout)
	if !limit.await(t.writeTurn) {
		return 0, engine.ErrNotReady
	}
	defer func() { t.writeTurn <- struct{}{} }()
	for n < len(p) && err == nil {
		var moved int
		moved, err = t.transfer(engine.Writing, writeSocket, p[n:], limit)
		n += moved
	}
	return n, err
}

// wait returns a channel that is closed once d has been ready. All calls share one
// goroutine, which outlasts those that time out.
func (t *tcpConn) wait(d engine.Direction) <-chan struct{} {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.waits[d] == nil {
		t.waits[d] = make(chan struct{})
		go func() {
			awaitSocket(t.raw, d)
			t.mu.Lock()
			defer t.mu.Unlock()
			close(t.waits[d])
			t.waits[d] = nil
		}()
	}
	return t.waits[d]
}

// bufferSize returns the kernel's value of ReadBuffer or WriteBuffer.
func (t *tcpConn) bufferSize(option Option) (size int, err error) {
	name := syscall.SO_RCVBUF
	if option == WriteBuffer {
		name = syscall.SO_SNDBUF
	}
	if closed := t.raw.Control(func(fd uintptr) { size, err = socketOption(fd, name) }); closed != nil {
		return 0, net.ErrClosed
	}
	return size, err
}

func (t *tcpConn) Ready(d engine.Direction) bool { return socketReady(t.raw, d) }

func (t *tcpConn) Await(d engine.Direction) { <-t.wait(d) }

// socketReady takes a closed socket to be ready.
func socketReady(raw syscall.RawConn, d engine.Direction) bool {
	ready := true
	_ = raw.Control(func(fd uintptr) { ready = pollSocket(fd, d) })
	return ready
}
