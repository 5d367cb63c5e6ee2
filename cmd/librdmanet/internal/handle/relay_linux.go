package handle

import (
	"errors"
	"io"
	"net"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rdmanet/rdmanet/internal/engine"
)

// A relay copies both ways between a connection and a Unix socket of the program's. It owns
// the connection, and closes it once the socket and every handle have been closed.
type relay struct {
	conn   *conn
	bridge *bridge

	mu          sync.Mutex // guards the rest, and is not held during calls of the bridge or the stream
	changed     broadcast  // announces each change of the rest, and each release of a handle
	sent        int64      // bytes of the socket's that the connection has taken
	writesEnded bool       // the program has called CloseWrite
	drained     bool       // nothing more of the socket's will be sent
	failure     error      // that reading has ended with
	running     bool       // run has been started, and has not closed the connection yet
}

const (
	// closeCheck is how often a relay that waits for the peer looks whether the program has closed its socket.
	closeCheck = 500 * time.Millisecond

	// orphanPatience is how long it then waits for a peer that takes nothing. A closed handle does the same.
	orphanPatience = 2 * time.Minute
)

var errAbandoned = errors.New("the socket is closed, and the peer takes none of its bytes")

type relayBuffer [256 << 10]byte

// relayBuffers holds buffers that a relay owns only while it copies, so an idle one has none.
var relayBuffers = sync.Pool{New: func() any { return new(relayBuffer) }}

// run returns when the connection is closed.
func (r *relay) run() {
	c, stop := r.conn, make(chan struct{})
	var inward sync.WaitGroup
	for !startLimit(closeCheck).await(c.dialled) {
		r.cancelUnwantedDial()
	}
	inward.Go(func() { r.runInward(stop) })
	if c.dialErr == nil {
		r.runOutward()
	}
	r.update(func() { r.drained = true })
	for _, hungUp := r.bridge.state(); !hungUp; _, hungUp = r.bridge.state() {
		r.bridge.awaitBytes()
		if _, err := r.bridge.take(nil); err != nil { // makes room for a writer, so that it meets its error
			r.bridge.awaitHangUp()
		}
	}
	r.awaitRelease()
	close(stop)
	r.bridge.close()
	if c.dialErr == nil {
		_ = c.stream.Close() // the program has no call left that could report it
	}
	inward.Wait()
	r.update(func() { r.running = false })
}

func (r *relay) update(change func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change()
	r.changed.announce()
}

func (r *relay) awaitRelease() {
	for {
		r.mu.Lock()
		changed := r.changed.next()
		r.mu.Unlock()
		if !r.bridge.isHeld() {
			return
		}
		<-changed
	}
}

// runOutward copies from the socket to the connection, and then passes on how that ended.
func (r *relay) runOutward() {
	var readErr, writeErr error
	for readErr == nil && writeErr == nil {
		r.bridge.awaitBytes()
		buf := relayBuffers.Get().(*relayBuffer)
		var data []byte
		if data, readErr = r.bridge.take(buf[:]); len(data) > 0 {
			writeErr = r.send(data)
		}
		relayBuffers.Put(buf)
	}
	_, hungUp := r.bridge.state()
	switch {
	case errors.Is(writeErr, errAbandoned):
		_ = r.conn.stream.SetLinger(0) // fails only once closed, as do the others
	case writeErr != nil:
		r.bridge.shutdown(unix.SHUT_RD) // so the program's writes fail with EPIPE
	case !errors.Is(readErr, io.EOF):
		_ = r.conn.stream.SetLinger(0)
		r.bridge.shutdown(unix.SHUT_RD)
	case !hungUp || r.bridge.isHeld():
		_ = r.conn.stream.CloseWrite()
	case r.bridge.neverAccepted():
		_ = r.conn.stream.SetLinger(0)
	}
}

// send writes bytes of the socket's to the connection.
func (r *relay) send(data []byte) error {
	timeout := closeCheck
	if _, isTCP := r.conn.stream.(*tcpConn); isTCP {
		timeout = 0 // so that it falls behind before it waits
	}
	for progressAt := time.Now(); ; timeout = closeCheck {
		n, err := r.conn.stream.WriteWithin(data, timeout)
		if n > 0 {
			data, progressAt = data[n:], time.Now()
			r.update(func() { r.sent += int64(n) })
		}
		if err != nil && !errors.Is(err, engine.ErrNotReady) {
			return err
		}
		if len(data) == 0 {
			r.conn.options.catchUp(r.bridge.isEmpty)
			return nil
		}
		r.conn.options.fallBehind()
		if !r.isClosed() {
			progressAt = time.Now()
		} else if linger, _ := r.conn.options.get(Linger); linger == 0 || time.Since(progressAt) > orphanPatience {
			return errAbandoned
		}
	}
}

// isClosed reports whether the program has closed the socket and every handle.
func (r *relay) isClosed() bool {
	_, hungUp := r.bridge.state()
	return hungUp && !r.bridge.isHeld()
}

func (r *relay) cancelUnwantedDial() {
	if r.isClosed() && r.bridge.written() == 0 {
		r.conn.cancelDial()
	}
}

// runInward copies from the connection to the socket, and then passes on how that ended.
func (r *relay) runInward(stop <-chan struct{}) {
	err := r.conn.dialErr
	if err == nil {
		err = r.copyInward()
	}
	if err == nil {
		return
	}
	r.update(func() { r.failure = err })
	for pause := time.Millisecond; !r.bridge.reset(); pause *= 2 { // the socket may still wait to be accepted
		select {
		case <-stop:
			return
		case <-time.After(pause):
		}
	}
}

// copyInward returns the connection's failure, if it ends with one.
func (r *relay) copyInward() error {
	c := r.conn
	c.directReads.Lock() // for good: it waits for the reads that began before the relay did
	for {
		c.stream.Await(engine.Reading)
		buf := relayBuffers.Get().(*relayBuffer)
		n, err := c.stream.ReadWithin(buf[:], 0)
		if n > 0 {
			_ = r.bridge.ours.write(buf[:n]) // if the program reads no more, the peer must not wait for it
		}
		relayBuffers.Put(buf)
		switch {
		case err == io.EOF: //nolint:errorlint // only the bare EOF is an orderly end
			r.bridge.shutdown(unix.SHUT_WR)
			return nil
		case errors.Is(err, net.ErrClosed):
			return nil
		case err != nil && !errors.Is(err, engine.ErrNotReady):
			return c.wrap("read", err, -1)
		}
	}
}

// write writes p straight to the connection, behind all that the socket has been given.
func (r *relay) write(p []byte, timeout time.Duration) (int, error) {
	limit := startLimit(timeout)
	if err := r.awaitSent(limit); err != nil {
		return 0, err
	}
	if timeout > 0 {
		timeout = max(limit.left(), 1) // zero would make it a call that never waits
	}
	return r.conn.stream.WriteWithin(p, timeout)
}

// awaitSent waits until the connection has what the program has written to the socket so far.
func (r *relay) awaitSent(limit limit) error {
	written := r.bridge.written()
	for {
		r.mu.Lock()
		failure, ended, sent, changed := r.failure, r.writesEnded || r.drained, r.sent, r.changed.next()
		r.mu.Unlock()
		switch {
		case failure != nil:
			return failure
		case ended:
			return syscall.EPIPE
		case sent >= written:
			return nil
		case !limit.await(changed):
			return engine.ErrNotReady
		}
	}
}

// noteFull makes the socket unwritable until the connection is writable.
func (r *relay) noteFull() {
	if r.bridge.plug() {
		go func() {
			r.conn.Await(engine.Writing)
			r.bridge.unplug()
		}()
	}
}

// closeWrite ends the stream to the peer, behind all that the socket has been given.
func (r *relay) closeWrite() (err error) {
	if r.awaitSent(startLimit(0)) == nil {
		err = r.conn.stream.CloseWrite() // at once, in case the process is killed next
	}
	r.update(func() { r.writesEnded = true })
	r.bridge.endWrites()
	return err
}

// release is the close of c, which is one of the relay's handles.
func (r *relay) release(c *conn) {
	r.bridge.release(c)
	r.cancelUnwantedDial()
	r.update(func() {})
}

func (r *relay) readFailure() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.failure
}

// busy reports whether the end of the process would lose a write or a close of the program's.
func (r *relay) busy() bool {
	written, held := r.bridge.written(), r.bridge.isHeld()
	writesEnded, hungUp := r.bridge.state()
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.running && (hungUp && !held || !r.drained && (writesEnded || r.sent < written))
}
