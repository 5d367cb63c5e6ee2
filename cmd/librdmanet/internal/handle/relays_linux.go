package handle

import (
	"fmt"
	"os"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rdmanet/rdmanet/internal/engine"
)

// relays is what the relays and gates of a Table share.
type relays struct {
	byName    sync.Map // from the name of a bridge to its *relay
	gates     sync.Map // whose keys are the open *gate
	finder    finder
	onPrivate func(fd int, private bool)
}

// adoptionGrace is how long a relay that has failed can still be found. The program may
// accept its socket just as it fails.
const adoptionGrace = time.Minute

const socketFlags = unix.SOCK_STREAM | unix.SOCK_NONBLOCK | unix.SOCK_CLOEXEC

func (rs *relays) notePrivate(fd int, private bool) {
	if rs.onPrivate != nil {
		rs.onPrivate(fd, private)
	}
}

// start runs r in the background.
func (rs *relays) start(r *relay) {
	r.update(func() { r.running = true })
	go func() {
		r.run()
		if forget := func() { rs.byName.Delete(r.bridge.name) }; r.readFailure() == nil || r.bridge.wasUsed() {
			forget()
		} else {
			time.AfterFunc(adoptionGrace, forget)
		}
	}()
}

// add returns a relay for c and our end of its socket, which it owns even if it fails.
func (rs *relays) add(c *conn, ours int) (*relay, error) {
	var remote string
	if c.usable.Load() {
		remote = c.remoteAddress()
	}
	b, err := newBridge(ours, remote, rs)
	if err != nil {
		return nil, err
	}
	r := &relay{conn: c, bridge: b}
	rs.byName.Store(b.name, r)
	return r, nil
}

// drop undoes add.
func (rs *relays) drop(r *relay) {
	rs.byName.Delete(r.bridge.name)
	r.bridge.close()
}

// connect starts a relay for the handle c, and returns the program's socket.
func (rs *relays) connect(c *conn) (int, error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, socketFlags, 0)
	if err != nil {
		return 0, os.NewSyscallError("socketpair", err)
	}
	theirs := fds[0]
	r, err := rs.add(c, fds[1])
	if err == nil {
		if err = r.bridge.hold(c, theirs); err != nil {
			rs.drop(r)
		}
	}
	if err != nil {
		_ = unix.Close(theirs)
		return 0, err
	}
	_ = unix.SetNonblock(theirs, false) // fails only for a bad descriptor
	c.relay.Store(r)
	if !c.Ready(engine.Writing) {
		r.noteFull()
	}
	rs.start(r)
	return theirs, nil
}

// adopt returns a new handle's conn for the connection that the program's socket fd carries.
func (rs *relays) adopt(fd int, callbacks *callbackQueue) (*conn, error) {
	found, ok := rs.byName.Load(peerName(fd))
	if !ok {
		return nil, failure(syscall.ENOTCONN, fmt.Sprintf("descriptor %d carries no connection of this library", fd))
	}
	r := found.(*relay)
	if err := r.conn.checkEstablished(); err != nil {
		return nil, err
	}
	c := r.conn.twin(callbacks)
	c.relay.Store(r)
	return c, r.bridge.hold(c, fd)
}

func (rs *relays) busy() (busy bool) {
	rs.byName.Range(func(_, r any) bool {
		busy = r.(*relay).busy()
		return !busy
	})
	return busy
}

// sweep closes the listeners whose socket the program has closed, which frees their ports.
func (rs *relays) sweep() {
	rs.gates.Range(func(g, _ any) bool {
		g.(*gate).closeIfAbandoned()
		return true
	})
}
