//go:build linux

package nethook

import (
	"cmp"
	"net"
	"sync"
	"time"

	"go.uber.org/zap"
)

// This file gives the descriptors of SyscallConn to a connection that has none. While the program's
// function runs, a mirror shows it the unread bytes, and those that it reads there count as read.

// A raw read sees more unread bytes than a Control function does, whose bytes must fit any TCP window.
const (
	rawReadSize = 32 << 10
	controlSize = 512
)

// nestedControl is how long a call of Control waits for another, before it takes itself to be inside that one.
const nestedControl = time.Second

var rawBuffers = sync.Pool{New: func() any { return new([rawReadSize]byte) }}

// rawState is what a Conn keeps for SyscallConn.
type rawState struct {
	controlling chan struct{} // has a token while the socket for options is connected

	mu      sync.Mutex // guards the rest
	forRead *mirror    // nil before the first raw read, and while one has it
	closed  bool
}

// takeMirror returns the mirror for a raw read, which then calls putMirror.
func (s *rawState) takeMirror() (*mirror, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	m := s.forRead
	switch s.forRead = nil; {
	case s.closed:
		return nil, net.ErrClosed
	case m == nil:
		return newUnixMirror()
	}
	return m, nil
}

func (s *rawState) putMirror(m *mirror) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed || m.ours < 0 {
		m.close()
	} else {
		s.forRead = m
	}
}

func (s *rawState) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed = true; s.forRead != nil {
		s.forRead.close()
		s.forRead = nil
	}
}

// RawRead is the Read of a syscall.RawConn.
func (c *Conn) RawRead(f func(fd uintptr) (done bool)) error {
	buf := rawBuffers.Get().(*[rawReadSize]byte)
	defer rawBuffers.Put(buf)
	var failure error
	err := c.Inspect(buf[:], func(unread []byte, end error) (taken int, done bool) {
		m, err := c.raw.takeMirror()
		if err != nil {
			failure = err
			return 0, true
		}
		defer c.raw.putMirror(m)
		shown, err := m.show(unread, end)
		if err != nil {
			failure = err
			return 0, true
		}
		done = f(uintptr(m.theirs))
		taken = m.takeBack(unread[:shown])
		failure = c.forward(m, buf[:])
		return taken, done || failure != nil
	})
	return cmp.Or(failure, err)
}

// forward sends what the program has written to m. It cannot write that again, so a failure ends c.
func (c *Conn) forward(m *mirror, buf []byte) error {
	shutDown, err := m.forward(c.Stream, buf)
	if err != nil {
		c.Fail(err)
	} else if shutDown {
		err = c.CloseWrite()
	}
	return err
}

// forwardAll is forward for a mirror of TCP sockets, where bytes may be waiting at the program's end.
func (c *Conn) forwardAll(m *mirror, buf []byte) error {
	for {
		pushed, err := m.push()
		if err != nil {
			c.Fail(err)
			return err
		}
		if err := c.forward(m, buf); err != nil || !pushed {
			return err
		}
	}
}

// Control is the Control of a syscall.RawConn. socket is the unconnected one that holds c's options.
func (c *Conn) Control(socket, family int, f func(fd uintptr)) (err error) {
	control := func() {
		change, _ := Watch(socket, func() error {
			f(uintptr(socket))
			return nil
		})
		err = c.obey(change)
	}
	select {
	case c.raw.controlling <- struct{}{}:
		defer func() { <-c.raw.controlling }()
	case <-time.After(nestedControl):
		control()
		return err
	}
	local, _ := c.Addrs()
	m, mirrorErr := newTCPMirror(socket, family, local.Addr())
	if mirrorErr != nil { // options can still be set, and a read fails
		control()
		return err
	}
	defer m.disconnect()
	var buf [controlSize]byte
	c.InspectOnce(buf[:], func(unread []byte, end error) (taken int, _ bool) {
		var shown int
		if shown, err = m.show(unread, end); err == nil {
			err = m.awaitShown(shown, end)
		}
		if err == nil {
			control()
			taken = m.takeBack(unread[:shown])
			err = cmp.Or(c.forwardAll(m, buf[:]), err)
		}
		return taken, true
	})
	return err
}

// obey acts on options that were set once c was connected, when it is too late to use TCP.
func (c *Conn) obey(change *Change) error {
	change.applyTo(c)
	err := change.unobeyed(limit | admission | cipher)
	ignored := cmp.Or(err, change.unobeyed(tuning))
	if ignored == nil && change.before.tos != change.after.tos {
		ignored = optionError("a type of service that was set after it was connected")
	}
	if ignored != nil {
		c.origin.logger().Warn("a socket option has no effect", zap.Stringer("remote", c.RemoteAddr()), zap.Error(ignored))
	}
	if err != nil {
		c.origin.useTCPFromNowOn(err)
	}
	if change.unobeyed(cipher) != nil { // the program may go on to write what it believes to be encrypted
		c.Fail(err)
	}
	return err
}
