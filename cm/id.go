package cm

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
	"unsafe"

	"github.com/rdmanet/rdmanet/internal/os/ibverbs"
	"github.com/rdmanet/rdmanet/internal/transport/fabric"
)

// Params are what one end tells the other while they connect.
type Params struct {
	// Data is at most 56 bytes, which every device can carry. It may arrive
	// padded with zeros, and anyone can send anything.
	Data []byte

	// ReadDepth is how many RDMA reads and atomics each end may have outstanding.
	// An acceptor should not answer with more than the dialer offered. In what
	// [ID.Peer] returns it is 0 where the driver does not report it.
	ReadDepth int
}

func (p Params) check() error {
	if len(p.Data) > fabric.MaxPrivateData {
		return fabric.Failure(syscall.EINVAL, fmt.Sprintf("%d bytes of private data, where %d fit", len(p.Data), fabric.MaxPrivateData))
	}
	if p.ReadDepth < 0 || p.ReadDepth > 254 {
		return fabric.Failure(syscall.EINVAL, fmt.Sprintf("read depth %d is not between 0 and 254", p.ReadDepth))
	}
	return nil
}

// A RejectedError says that something listens on the port and refused the
// connection. Its Data is what was given to [ID.Reject], perhaps padded with
// zeros. It matches ECONNREFUSED.
type RejectedError = fabric.RejectedError

// An ID is one end of a connection, bound to a device. Its methods are safe for
// concurrent use. It must be closed, also after a failure: the removal of a
// device may wait for that.
type ID struct {
	// These are fixed before the ID is handed out.
	tag           ibverbs.Tag
	listener      *Listener // if the ID is one of its own
	device        *ibverbs.Context
	local, remote netip.AddrPort

	calls  sync.Mutex // held during each call on raw, which may take minutes; guards the two flags
	raw    ibverbs.ID
	linked bool // raw has been told to connect or accept, and not yet to disconnect
	closed bool

	// These are for a listening ID.
	addrChanged atomic.Bool // rdma_cm has said that its address has moved
	replaced    atomic.Bool // relisten has begun to replace it

	// steps carries the outcome of the step that a dialer waits for. There is
	// room for one success and for the failure that ends the ID.
	steps chan error

	mu          sync.Mutex       // guards the rest
	dialChannel *ibverbs.Channel // where the ID reports until it is connected, or nil; changing it takes calls too
	answered    chan struct{}    // while a request on iWARP is outstanding; closed by its answer
	notifyTimer *time.Timer
	peer        Params
	down        func(error)
	live        bool // connected or accepted, so an end goes to down
	established bool
	err         error // why the ID has ended
}

func newID(raw ibverbs.ID, listener *Listener) *ID {
	id := &ID{raw: raw, tag: raw.Tag(), listener: listener, steps: make(chan error, 2)}
	track(id)
	return id
}

// describe notes the device and the addresses that the kernel has chosen. It
// reports whether there is a device.
func (id *ID) describe() bool {
	id.device = id.raw.Context()
	id.local, id.remote = id.raw.Addrs()
	return id.device != nil
}

// Addrs returns the addresses of the two ends. On InfiniBand and RoCE the
// remote address of a request is merely what the dialer claims.
func (id *ID) Addrs() (local, remote netip.AddrPort) { return id.local, id.remote }

// Device returns the name of the device that id is bound to.
func (id *ID) Device() string { return id.device.Name() }

// Handle returns librdmacm's struct rdma_cm_id, for rdma_create_qp. It is valid
// until Close, which also destroys the queue pair. Its context field is in use.
func (id *ID) Handle() unsafe.Pointer { return id.raw.Handle() }

// Peer returns what the peer sent: with its request, or in answer to Connect.
func (id *ID) Peer() Params {
	id.mu.Lock()
	defer id.mu.Unlock()
	return id.peer
}

// Connect sends a request from a resolved ID that has a queue pair, and waits
// for the answer. A refusal matches ECONNREFUSED, and may be a [*RejectedError].
//
// If Connect succeeds and the connection later ends, other than by Disconnect or
// Close, id is disconnected and down is called, once. A peer that disconnects
// or dies gives ECONNRESET, and a failure of this host never does. down must
// return promptly.
func (id *ID) Connect(ctx context.Context, p Params, down func(error)) error {
	if err := p.check(); err != nil {
		return err
	}
	id.mu.Lock()
	id.down = down
	id.mu.Unlock()
	data := string(p.Data) // the call may outlive this one
	return id.step(ctx, id.device.IWARP(), func() error {
		id.linked = true
		if !id.device.IWARP() {
			return id.raw.Connect([]byte(data), p.ReadDepth)
		}
		id.expectAnswer()
		err := id.raw.ConnectIWARP(ctx, []byte(data), p.ReadDepth)
		if err != nil {
			id.mu.Lock()
			defer id.mu.Unlock()
			id.noteAnswer() // none will come
		}
		return err
	})
}

// Accept answers a request that has a queue pair. It does not wait for the
// dialer, which must be the first to send. down is as for [ID.Connect].
func (id *ID) Accept(p Params, down func(error)) error {
	if err := p.check(); err != nil {
		return err
	}
	return id.call(func() error {
		id.mu.Lock()
		id.down, id.live = down, true
		err := id.err
		id.mu.Unlock()
		if err != nil {
			return err
		}
		id.linked = true
		if err := id.raw.Accept(p.Data, p.ReadDepth); err != nil {
			id.abandon()
			return fabric.Failure(syscall.ECONNABORTED, "the dialer may have given up: "+err.Error())
		}
		return nil
	})
}

// Reject refuses a request, sending up to 56 bytes of data.
func (id *ID) Reject(data []byte) {
	id.callIfOpen(func() { id.raw.Reject(data[:min(len(data), fabric.MaxPrivateData)]) })
}

// Notify says that an accepted ID has received its first message. That keeps
// the connection from timing out if the handshake's last packet was lost.
func (id *ID) Notify() {
	id.mu.Lock()
	defer id.mu.Unlock()
	if id.established || id.notifyTimer != nil {
		return
	}
	id.notifyTimer = time.AfterFunc(notifyDelay, func() {
		if !id.isEstablished() && id.failure() == nil {
			inBackground(func() { id.callIfOpen(id.raw.Notify) })
		}
	})
}

// notifyDelay lets a last packet that is merely late do the work. If a
// disconnect follows rdma_notify closely, Linux goes on repeating its answer to
// the dialer, and Close blocks for over a minute.
const notifyDelay = time.Second

func (id *ID) isEstablished() bool {
	id.mu.Lock()
	defer id.mu.Unlock()
	return id.established
}

// Disconnect ends the connection and drops what has not been sent. Once it has
// returned, no call of id's uses the queue pair. After a cancelled Connect on
// iWARP it blocks as Close does.
func (id *ID) Disconnect() {
	id.abandon()
	id.unlink()
}

// unlink disconnects at most once, since that touches the queue pair, which its
// owner may destroy after Disconnect.
func (id *ID) unlink() {
	id.callIfOpen(func() {
		if id.linked {
			id.linked = false
			id.awaitAnswer()
			id.raw.Disconnect()
		}
	})
}

// Close frees id, and refuses it if it is an unanswered request. After a
// cancelled Connect on iWARP it blocks until the listener has answered or the
// kernel has given up too.
func (id *ID) Close() {
	id.abandon()
	id.callIfOpen(func() {
		id.closed = true
		id.awaitAnswer()
		untrack(id)
		id.raw.Destroy()
		id.returnDialChannel()
	})
}

func (id *ID) refuse() {
	id.Reject(nil)
	id.Close()
}

// call runs f, which uses id.raw, unless id is closed.
func (id *ID) call(f func() error) error {
	id.calls.Lock()
	defer id.calls.Unlock()
	if id.closed {
		return net.ErrClosed
	}
	return f()
}

func (id *ID) callIfOpen(f func()) {
	_ = id.call(func() error { f(); return nil })
}

func (id *ID) failure() error {
	id.mu.Lock()
	defer id.mu.Unlock()
	return id.err
}

// advance records an event that completes a step.
func (id *ID) advance(event ibverbs.Event) {
	id.mu.Lock()
	defer id.mu.Unlock()
	id.noteAnswer()
	accepted := id.live
	id.established = id.established || event.Kind == ibverbs.Established
	if id.notifyTimer != nil {
		id.notifyTimer.Stop()
	}
	if accepted || id.err != nil {
		return
	}
	if event.Kind == ibverbs.Established {
		id.live, id.peer = true, Params{event.Data, event.ReadDepth}
	}
	id.steps <- nil
}

// end records the first reason why id is of no more use, and tells its owner.
func (id *ID) end(err error) {
	id.mu.Lock()
	defer id.mu.Unlock()
	id.noteAnswer()
	if id.err != nil {
		return
	}
	id.err = err
	switch down := id.down; {
	case id.listener != nil:
		go id.listener.lose(id, err)
	case id.live:
		inBackground(func() { id.disconnectAndReport(err, down) })
	default:
		id.failStep()
	}
}

// disconnectAndReport ends a live connection. On InfiniBand and RoCE nothing is
// flushed until this end disconnects. A flush without a known cause looks like the
// peer's disconnect, so any other cause is reported before it.
func (id *ID) disconnectAndReport(err error, down func(error)) {
	if errors.Is(err, fabric.ErrDisconnected) {
		id.unlink()
	}
	if down != nil {
		down(err)
	}
	id.unlink()
}

// abandon is end for an owner that needs no telling.
func (id *ID) abandon() {
	id.mu.Lock()
	defer id.mu.Unlock()
	if id.err == nil {
		id.err = net.ErrClosed
		id.failStep() // for a Connect in another goroutine
	}
}
