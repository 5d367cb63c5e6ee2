package handle

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rdmanet/rdmanet/internal/policy"
)

// A gate passes a listener's connections to a listening Unix socket of the program's. It
// owns the listener, and closes it once that socket and the handle have been closed.
//
// No other process may connect to that socket, or it would bypass the listener's address and
// any firewall. So the socket's file is removed before it listens, and the gate reaches
// it through a descriptor of that file.
type gate struct {
	listener *listener
	relays   *relays
	released atomic.Bool // the handle is closed

	mu   sync.Mutex // guards file
	file int        // opened with O_PATH, or -1 once the gate is closed
}

const (
	// gatePause is how often a gate without a handle looks whether its socket is still open,
	// and how long it rests after a failure. Linux has no event for the first.
	gatePause = 100 * time.Millisecond

	// backlogPause is how often a gate tries again while its socket's backlog is full.
	backlogPause = 2 * time.Millisecond
)

// listen starts a gate for l, and returns the program's socket.
func (rs *relays) listen(l *listener) (int, error) {
	theirs, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return 0, os.NewSyscallError("socket", err)
	}
	file, err := bindHidden(theirs)
	if err != nil {
		_ = unix.Close(theirs)
		return 0, err
	}
	g := &gate{listener: l, relays: rs, file: file}
	if err = g.probe(); err == nil { // it fails without /proc
		err = os.NewSyscallError("listen", unix.Listen(theirs, unix.SOMAXCONN))
	}
	if err != nil {
		_, _ = unix.Close(theirs), unix.Close(file)
		return 0, err
	}
	l.gate.Store(g)
	rs.gates.Store(g, nil)
	go g.run()
	return theirs, nil
}

// bindHidden binds fd to a file that only its owner may connect to, removes the file's name,
// and returns a descriptor of the file.
func bindHidden(fd int) (file int, err error) {
	if err := unix.Fchmod(fd, 0o600); err != nil { // bind gives the file this mode
		return 0, os.NewSyscallError("fchmod", err)
	}
	for _, dir := range []string{os.TempDir(), "/dev/shm"} {
		path := filepath.Join(dir, "rdmanet-"+rand.Text()[:16])
		if err = unix.Bind(fd, &unix.SockaddrUnix{Name: path}); err != nil {
			err = &os.PathError{Op: "bind", Path: path, Err: err}
			continue
		}
		file, err = unix.Open(path, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
		_ = unix.Unlink(path) // the mode keeps other users out if this fails
		return file, os.NewSyscallError("open", err)
	}
	return 0, err
}

// connect connects fd to the program's socket. It fails with ECONNREFUSED if that is closed.
func (g *gate) connect(fd int) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.file < 0 {
		return unix.ECONNREFUSED
	}
	path := fmt.Sprintf("/proc/self/fd/%d", g.file)
	if err := unix.Connect(fd, &unix.SockaddrUnix{Name: path}); err != nil {
		return &os.PathError{Op: "connect", Path: path, Err: err}
	}
	return nil
}

// probe returns nil if the program's socket is open. It uses a socket of the wrong type,
// so the program has nothing to accept.
func (g *gate) probe() error {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return os.NewSyscallError("socket", err)
	}
	defer unix.Close(fd)
	if err := g.connect(fd); !errors.Is(err, unix.EPROTOTYPE) {
		return err
	}
	return nil
}

func (g *gate) run() {
	for {
		accepted, err := g.listener.next(-1)
		if errors.Is(err, errClosed) {
			return
		}
		if passErr := g.pass(accepted, err); passErr != nil || err != nil {
			g.closeIfAbandoned()
			time.Sleep(gatePause)
		}
	}
}

// pass gives the program the result of an accept. A failure becomes a connection that has
// failed, since the socket's accept cannot report it.
func (g *gate) pass(accepted policy.Conn, acceptErr error) error {
	c := newConn(0, g.listener.options.inherit(), g.listener.watch.queue)
	c.establish(accepted, acceptErr)
	err := g.startRelay(c)
	if err != nil && c.dialErr == nil {
		accepted.Reset()
	}
	return err
}

func (g *gate) startRelay(c *conn) error {
	ours, err := unix.Socket(unix.AF_UNIX, socketFlags, 0)
	if err != nil {
		return err
	}
	r, err := g.relays.add(c, ours)
	if err != nil {
		return err
	}
	for err = g.connect(ours); errors.Is(err, unix.EAGAIN); err = g.connect(ours) {
		time.Sleep(backlogPause)
	}
	if err != nil {
		g.relays.drop(r)
		return err
	}
	g.relays.start(r)
	return nil
}

// release is the close of the listener's handle.
func (g *gate) release() {
	g.released.Store(true)
	g.watch()
}

func (g *gate) watch() {
	if !g.closeIfAbandoned() {
		time.AfterFunc(gatePause, g.watch)
	}
}

// closeIfAbandoned reports whether the listener is closed.
func (g *gate) closeIfAbandoned() bool {
	if !g.released.Load() || !errors.Is(g.probe(), unix.ECONNREFUSED) {
		return false
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.file >= 0 {
		_, _ = unix.Close(g.file), g.listener.stop() // the program has no call left that could report it
		g.file = -1
		g.relays.gates.Delete(g)
	}
	return true
}
