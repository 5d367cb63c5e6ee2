package handle

import (
	"bytes"
	"crypto/rand"
	"errors"
	"io"
	"net"
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// A bridge is the library's end of a Unix socket whose other end, called theirs, the
// program has. It makes theirs behave as a TCP socket in two ways that take some work.
//
// A failure must not look like the end of the stream. Linux gives theirs ECONNRESET only if
// our end is closed with unread bytes. So the bridge only peeks at the last byte in its
// queue, and leaves it there as the anchor.
//
// Theirs must not be writable while a write to the handle would wait, or an event loop would
// spin. So the bridge then fills theirs with a plug.
//
// The plug, and an anchor for a program that has written nothing, are copies of fillerToken
// that the library sends from theirs. The bridge removes them from what it reads.
type bridge struct {
	name   string // our end's address, which is the peer's address of theirs
	ours   *privateFile
	finder *finder

	mu      sync.Mutex    // guards the rest, and every read of ours
	held    map[*conn]int // a duplicate of theirs for each open handle; the bridge owns them
	anchor  int           // 1 if the first byte in the queue has been taken already, or else 0
	burst   int           // bytes of the take that left the anchor, or 0 once the anchor is known to be harmless
	filler  int           // bytes of tokens in the queue, without the anchor
	taken   int64         // bytes of the program's that take has returned
	used    bool          // take has found bytes, or a handle has had theirs
	plugged bool          // the filler must stay in the queue
	cramped bool          // an anchor has made theirs unwritable before
	broken  bool          // close as soon as there is an anchor
	closed  bool
}

const (
	tokenSize = 64

	// maxPiece is the most that Linux is sure to queue in one piece, if the send buffer allows.
	maxPiece = 32 << 10

	// anchorGrace is how long an anchor stays before the bridge checks that it is harmless.
	anchorGrace = 50 * time.Millisecond

	// harmlessBurst is a write so short that theirs stays writable with any send buffer.
	harmlessBurst = 2 * tokenSize
)

// fillerTokens is one random token, repeated. No program writes 64 such bytes by chance.
var fillerTokens = sync.OnceValue(func() []byte {
	token := make([]byte, tokenSize)
	_, _ = rand.Read(token) // it never fails
	return bytes.Repeat(token, maxPiece/tokenSize)
})

func fillerToken() []byte { return fillerTokens()[:tokenSize] }

// newBridge names fd, which is our end, after the remote address. It owns fd, even if it fails.
func newBridge(fd int, remote string, shared *relays) (*bridge, error) {
	const maxName = len(unix.RawSockaddrUnix{}.Path)
	name := "@rdmanet " + rand.Text()[:16] + " " + remote
	name = name[:min(len(name), maxName-1)]
	if err := unix.Bind(fd, &unix.SockaddrUnix{Name: name}); err != nil {
		_ = unix.Close(fd)
		return nil, os.NewSyscallError("bind", err)
	}
	return &bridge{name: name, ours: newPrivateFile(fd, shared.notePrivate), finder: &shared.finder, held: make(map[*conn]int)}, nil
}

// hold keeps a duplicate of theirs for c.
func (b *bridge) hold(c *conn, theirs int) error {
	fd, err := unix.FcntlInt(uintptr(theirs), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return os.NewSyscallError("fcntl", err)
	}
	b.ours.note(fd, true)
	b.mu.Lock()
	defer b.mu.Unlock()
	b.held[c], b.used = fd, true
	if b.anchor == 0 {
		b.sendFiller(fd, tokenSize)
	}
	return nil
}

// release closes the duplicate of c.
func (b *bridge) release(c *conn) {
	b.unplug()
	b.mu.Lock()
	defer b.mu.Unlock()
	fd := b.held[c]
	delete(b.held, c)
	b.ours.note(fd, false)
	_ = unix.Close(fd)
}

func (b *bridge) isHeld() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return len(b.held) > 0
}

func (b *bridge) wasUsed() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.used
}

// withTheirs calls f with a duplicate of theirs, if this process has one. The caller holds mu.
func (b *bridge) withTheirs(f func(fd int)) {
	for _, fd := range b.held {
		f(fd)
		return
	}
	if fd, found := b.finder.duplicate(b.name); found {
		f(fd)
		_ = unix.Close(fd)
	}
}

// sendFiller queues n bytes of tokens, and reports whether it could. Linux queues all or none.
func (b *bridge) sendFiller(theirs, n int) bool {
	sent := send(theirs, fillerTokens()[:n])
	if sent {
		b.filler += n
	}
	return sent
}

// plug makes theirs unwritable, and reports whether the caller must call unplug later.
func (b *bridge) plug() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.plugged || b.closed {
		return false
	}
	b.withTheirs(func(fd int) {
		// A Unix socket is writable until a quarter of its send buffer is in use.
		size, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_SNDBUF)
		piece := max(tokenSize, min(size/4, maxPiece)/tokenSize*tokenSize)
		for more := true; more; {
			more = pollEvents(fd)&unix.POLLOUT != 0 && b.sendFiller(fd, piece)
		}
		b.plugged = true
	})
	return b.plugged
}

// unplug has the next take remove the plug.
func (b *bridge) unplug() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.plugged {
		b.plugged = false
		b.withTheirs(func(fd int) { b.sendFiller(fd, tokenSize) }) // wakes awaitBytes, and is a small anchor
	}
}

// endWrites shuts theirs down for writing.
func (b *bridge) endWrites() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.withTheirs(func(fd int) { _ = unix.Shutdown(fd, unix.SHUT_WR) }) // it cannot fail on a Unix socket
}

// written returns how many bytes the program has written to theirs.
func (b *bridge) written() int64 {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.taken + int64(max(0, b.queued()-b.anchor-b.filler))
}

// isEmpty reports whether take has returned all that the program has written.
func (b *bridge) isEmpty() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.queued() <= b.anchor+b.filler
}

func (b *bridge) queued() (n int) {
	b.ours.control(func(fd int) { n, _ = unix.IoctlGetInt(fd, unix.SIOCINQ) })
	return n
}

// state reports whether the program has ended its writes, and whether both directions have
// ended, as they do when theirs is closed. Both are true of a closed bridge.
func (b *bridge) state() (writesEnded, hungUp bool) {
	var events int16 = unix.POLLRDHUP | unix.POLLHUP
	b.ours.control(func(fd int) { events = pollEvents(fd) })
	return events&unix.POLLRDHUP != 0, events&unix.POLLHUP != 0
}

// neverAccepted reports whether theirs was closed with its listener, or by a program that
// neither wrote nor read what it was given.
func (b *bridge) neverAccepted() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	var errno int
	b.ours.control(func(fd int) { errno, _ = unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_ERROR) })
	return !b.used && errno == int(unix.ECONNRESET)
}

// awaitBytes returns when take has something to do.
func (b *bridge) awaitBytes() {
	for {
		var deadline time.Time
		b.mu.Lock()
		if b.burst > harmlessBurst && b.cramped {
			b.checkAnchor()
		} else if b.burst > harmlessBurst {
			deadline = time.Now().Add(anchorGrace)
		}
		b.mu.Unlock()
		if err := b.ours.awaitRead(deadline, b.needsTake); !errors.Is(err, os.ErrDeadlineExceeded) {
			return
		}
		b.mu.Lock()
		b.checkAnchor()
		b.mu.Unlock()
	}
}

func (b *bridge) needsTake() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	idle := b.anchor
	if b.plugged {
		idle += b.filler
	}
	writesEnded, _ := b.state()
	return writesEnded || b.queued() > idle
}

// checkAnchor replaces an anchor that keeps theirs unwritable. Linux charges the sender for
// a whole piece until its last byte is read, and a piece can fill a small send buffer.
func (b *bridge) checkAnchor() {
	b.burst = 0
	if writesEnded, _ := b.state(); writesEnded || b.broken || b.anchor == 0 {
		return
	}
	harmless, found := false, false
	b.withTheirs(func(fd int) {
		found = true
		if harmless = pollEvents(fd)&unix.POLLOUT != 0; !harmless && !b.plugged {
			b.cramped = true
			b.sendFiller(fd, tokenSize)
		}
	})
	if !found {
		b.ours.control(func(fd int) { harmless = peerIsWritable(fd) })
	}
	if !harmless {
		b.ours.control(func(fd int) { receive(fd, make([]byte, 1)) })
		b.anchor = 0
	}
}

// take returns what the program has written, in buf if that is large enough. The error is
// io.EOF if no more will come, or net.ErrClosed.
func (b *bridge) take(buf []byte) ([]byte, error) {
	if b.closeIfBroken() {
		return nil, net.ErrClosed
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	var err error
	if writesEnded, _ := b.state(); writesEnded {
		err = io.EOF
	}
	n := b.queued()
	if b.closed {
		return nil, net.ErrClosed
	}
	if n <= b.anchor {
		return nil, err
	}
	buf = slices.Grow(buf[:0], n)[:n]
	whole := false
	b.ours.control(func(fd int) { whole = receiveAll(fd, buf[:n-1], 0) && receiveAll(fd, buf[n-1:], unix.MSG_PEEK) })
	if !whole {
		return nil, errors.New("the socket holds bytes that cannot be read in order, such as urgent data")
	}
	data := buf[b.anchor:]
	if b.filler > 0 {
		data = bytes.ReplaceAll(data, fillerToken(), nil)
	}
	b.anchor, b.burst, b.filler, b.plugged, b.used = 1, n, 0, false, true
	b.taken += int64(len(data))
	return data, err
}

// receiveAll fills p from bytes that are known to be queued, and reports whether it could.
func receiveAll(fd int, p []byte, flags int) bool {
	for len(p) > 0 {
		n, _, err := unix.Recvfrom(fd, p, flags|unix.MSG_DONTWAIT)
		if err != nil || n == 0 {
			return false
		}
		p = p[n:]
	}
	return true
}

// shutdown ends a direction of our end, as shutdown(2) does.
func (b *bridge) shutdown(how int) {
	b.ours.control(func(fd int) { _ = unix.Shutdown(fd, how) }) // it cannot fail on a Unix socket
}

func (b *bridge) awaitHangUp() {
	_ = b.ours.awaitRead(time.Time{}, func() bool { // an error means that the bridge is closed
		_, hungUp := b.state()
		return hungUp
	})
}

// reset makes a read of theirs fail with ECONNRESET, behind the bytes that it holds. That
// takes an anchor, so it reports false if there is none and theirs is out of reach. The
// program's next write then brings one.
func (b *bridge) reset() bool {
	b.mu.Lock()
	if b.broken = true; !b.closed && b.queued() == 0 {
		b.withTheirs(func(fd int) { b.sendFiller(fd, tokenSize) })
	}
	b.mu.Unlock()
	return b.closeIfBroken()
}

// closeIfBroken reports whether the bridge is closed.
func (b *bridge) closeIfBroken() bool {
	b.mu.Lock()
	b.closed = b.closed || b.broken && b.queued() > 0
	closed := b.closed
	b.mu.Unlock()
	if closed {
		b.ours.close() // without mu, since it waits for needsTake
	}
	return closed
}

// close ends the stream to theirs in order.
func (b *bridge) close() {
	b.mu.Lock()
	if !b.broken {
		b.ours.control(func(fd int) { receiveAll(fd, make([]byte, b.queued()), 0) })
	}
	b.closed = true
	b.mu.Unlock()
	b.ours.close()
}

func pollEvents(fd int) int16 {
	fds := [1]unix.PollFd{{Fd: int32(fd), Events: unix.POLLOUT | unix.POLLRDHUP}}
	for {
		if _, err := unix.Poll(fds[:], 0); !errors.Is(err, unix.EINTR) {
			return fds[0].Revents
		}
	}
}
