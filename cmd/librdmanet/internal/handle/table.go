// Package handle is librdmanet without its C: numbered connections and listeners whose
// calls behave as rdmanet.h says. With a timeout of zero a call does what it can at once,
// and with a negative one it waits for ever.
package handle

import (
	"fmt"
	"math"
	"sync"
	"syscall"
	"time"

	"github.com/rdmanet/rdmanet/internal/engine"
)

// An ID is a handle, as a C program holds it.
type ID int32

// firstID is above any file descriptor, so that to confuse the two is an error.
const firstID ID = 1 << 30

// An object is a *conn or a *listener.
type object interface {
	watcher() *watch
	localAddress() (string, error)
	optionSet() *optionSet
	openSocket(*relays) (int, error)

	// closesInBackground reports whether Close must not wait for close.
	closesInBackground() bool
	close() error
}

// A Table holds the open handles. It is safe for concurrent use.
type Table struct {
	// OnBackgroundClose is called with 1 before a Close leaves its work to the
	// background, and with -1 when that work has ended.
	OnBackgroundClose func(delta int)

	objects   sync.Map // from ID to object
	callbacks callbackQueue
	relays    relays

	mu   sync.Mutex // guards last, and keeps a handle from being closed while it gets its socket
	last ID
}

// OnPrivateDescriptor has note called with true for each new descriptor that a fork of the
// process must close, and with false before this process closes it. Call it before the rest.
func (t *Table) OnPrivateDescriptor(note func(fd int, private bool)) { t.relays.onPrivate = note }

// add gives o the next ID. Only after a billion others does an ID come up again.
func (t *Table) add(o object) ID {
	t.mu.Lock()
	defer t.mu.Unlock()
	for {
		if t.last < firstID || t.last == math.MaxInt32 {
			t.last = firstID
		} else {
			t.last++
		}
		if _, taken := t.objects.LoadOrStore(t.last, o); !taken {
			return t.last
		}
	}
}

func notOpen(id ID) error { return failure(syscall.EBADF, fmt.Sprintf("handle %d is not open", id)) }

func (t *Table) object(id ID) (object, error) {
	o, ok := t.objects.Load(id)
	if !ok {
		return nil, notOpen(id)
	}
	return o.(object), nil
}

func (t *Table) conn(id ID) (*conn, error) {
	o, err := t.object(id)
	c, ok := o.(*conn)
	if err == nil && !ok {
		err = failure(syscall.ENOTCONN, fmt.Sprintf("handle %d is a listener, not a connection", id))
	}
	return c, err
}

// established returns the connection with that ID, unless its dial has failed or
// is still under way.
func (t *Table) established(id ID) (*conn, error) {
	c, err := t.conn(id)
	if err != nil {
		return nil, err
	}
	return c, c.checkEstablished()
}

// Dial connects to address. With a timeout of zero, the dial goes on in the background.
func (t *Table) Dial(address string, timeout time.Duration) (ID, error) {
	address, err := withScheme("dial", address)
	if err != nil {
		return 0, err
	}
	c := dial(address, timeout, &t.callbacks)
	if timeout != 0 {
		if <-c.dialled; c.dialErr != nil {
			return 0, c.dialErr
		}
	}
	return t.add(c), nil
}

// FinishDial waits for a dial, and returns its result.
func (t *Table) FinishDial(id ID, timeout time.Duration) error {
	c, err := t.conn(id)
	if err != nil {
		return err
	}
	c.noteTimeout(timeout)
	_, err = c.awaitDial(timeout)
	return err
}

// Listen listens on address. reusePort lets other processes listen there too.
func (t *Table) Listen(address string, reusePort bool) (ID, error) {
	address, err := withScheme("listen", address)
	if err != nil {
		return 0, err
	}
	t.relays.sweep()
	l, err := listen(address, reusePort, &t.callbacks)
	if err != nil {
		return 0, err
	}
	return t.add(l), nil
}

// Accept returns a listener's next connection.
func (t *Table) Accept(id ID, timeout time.Duration) (ID, error) {
	o, err := t.object(id)
	if err != nil {
		return 0, err
	}
	l, ok := o.(*listener)
	if !ok {
		return 0, failure(syscall.EINVAL, fmt.Sprintf("handle %d is a connection, not a listener", id))
	}
	accepted, err := l.accept(timeout)
	if err != nil {
		return 0, err
	}
	c := newConn(timeout, l.options.inherit(), &t.callbacks)
	if c.establish(accepted, nil); c.dialErr != nil {
		return 0, c.dialErr
	}
	return t.add(c), nil
}

// Read returns at least one byte, or none at the end of the stream or if p is empty.
func (t *Table) Read(id ID, p []byte, timeout time.Duration) (int, error) {
	c, err := t.conn(id)
	if err != nil {
		return 0, err
	}
	return c.read(p, timeout)
}

// Write returns how much of p it wrote, and an error only if that is nothing.
func (t *Table) Write(id ID, p []byte, timeout time.Duration) (int, error) {
	c, err := t.conn(id)
	if err != nil {
		return 0, err
	}
	return c.write(p, timeout)
}

// CloseWrite ends the stream to the peer.
func (t *Table) CloseWrite(id ID) error {
	c, err := t.established(id)
	if err != nil {
		return err
	}
	return c.closeWrite()
}

// CloseRead makes reads return the end of the stream.
func (t *Table) CloseRead(id ID) error {
	c, err := t.established(id)
	if err != nil {
		return err
	}
	return c.wrap("close", c.stream.CloseRead(), -1)
}

// SetOption sets an option of a connection, or of those that a listener accepts from now on.
func (t *Table) SetOption(id ID, option Option, value int) error {
	o, err := t.object(id)
	if err != nil {
		return err
	}
	return o.optionSet().set(option, value)
}

// Option returns the value of an option.
func (t *Table) Option(id ID, option Option) (int, error) {
	o, err := t.object(id)
	if err != nil {
		return 0, err
	}
	return o.optionSet().get(option)
}

// Socket returns a Unix socket that carries a connection's bytes, or a listener's
// connections. The caller owns it.
func (t *Table) Socket(id ID) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	o, err := t.object(id)
	if err != nil {
		return 0, err
	}
	return o.openSocket(&t.relays)
}

// Adopt returns a new handle for the connection that the socket fd carries.
func (t *Table) Adopt(fd int) (ID, error) {
	c, err := t.relays.adopt(fd, &t.callbacks)
	if err != nil {
		return 0, err
	}
	return t.add(c), nil
}

// SocketsBusy reports whether a write to a socket, or its close, has yet to reach its connection.
func (t *Table) SocketsBusy() bool { return t.relays.busy() }

// Close frees a handle, whatever it returns.
func (t *Table) Close(id ID) error {
	t.mu.Lock()
	value, ok := t.objects.LoadAndDelete(id)
	t.mu.Unlock()
	if !ok {
		return notOpen(id)
	}
	o := value.(object)
	o.watcher().close()
	if !o.closesInBackground() {
		return o.close()
	}
	t.OnBackgroundClose(1)
	go func() {
		_ = o.close() // the program has chosen not to wait for the result
		t.OnBackgroundClose(-1)
	}()
	return nil
}

// LocalAddress returns this end's address, with its scheme.
func (t *Table) LocalAddress(id ID) (string, error) {
	o, err := t.object(id)
	if err != nil {
		return "", err
	}
	return o.localAddress()
}

// RemoteAddress returns the peer's address, with its scheme.
func (t *Table) RemoteAddress(id ID) (string, error) {
	c, err := t.established(id)
	if err != nil {
		return "", err
	}
	return c.remoteAddress(), nil
}

// Descriptor returns a file descriptor that is readable and writable when the handle is.
func (t *Table) Descriptor(id ID) (int, error) {
	o, err := t.object(id)
	if err != nil {
		return 0, err
	}
	return o.watcher().descriptor()
}

// Notify has f called once, when the handle is ready in direction d or is closed.
func (t *Table) Notify(id ID, d engine.Direction, f func()) error {
	o, err := t.object(id)
	if err != nil {
		return err
	}
	return o.watcher().notify(d, f)
}

// Wait returns once the handle is ready in direction d.
func (t *Table) Wait(id ID, d engine.Direction, timeout time.Duration) error {
	o, err := t.object(id)
	if err != nil {
		return err
	}
	if !startLimit(timeout).await(o.watcher().whenReady(d)) {
		return notReady("wait", timeout)
	}
	_, err = t.object(id) // Close ends the wait too
	return err
}
