//go:build linux

package cm

import (
	"context"
	"errors"
	"net/netip"
	"os"
	"os/exec"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/rdmanet/rdmanet/internal/os/ibverbs"
	"github.com/rdmanet/rdmanet/internal/transport/fabric"
	"github.com/rdmanet/rdmanet/internal/transport/fabrictest"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func waitUntil(t *testing.T, what string, done func() bool) {
	t.Helper()
	for end := time.Now().Add(fabrictest.Patience); !done(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(end) {
			t.Fatal("gave up waiting until " + what)
		}
	}
}

// A rig is a listener on the device under test, and what queue pairs need there.
type rig struct {
	t        *testing.T
	listener *Listener
	device   *ibverbs.Device
	pd       ibverbs.PD
	cqs      *ibverbs.CQSet
	cq       *ibverbs.CQ
}

func newRig(t *testing.T) *rig {
	name := os.Getenv("RDMANET_TEST_ADDR")
	if name == "" {
		t.Skip("set RDMANET_TEST_ADDR to the IP address of a local RDMA device")
	}
	r := &rig{t: t}
	var err error
	r.listener, err = Listen(netip.AddrPortFrom(netip.MustParseAddr(name), 0), Options{})
	must(t, err)
	t.Cleanup(func() { _ = r.listener.Close() })
	r.device, err = ibverbs.OpenDevice(r.resolve().device) // that ID keeps the device open
	must(t, err)
	t.Cleanup(r.device.Close)
	r.pd, err = r.device.NewPD()
	must(t, err)
	t.Cleanup(r.pd.Close)
	r.cqs, err = r.device.NewCQSet(0, func(ibverbs.Tag, error) {})
	must(t, err)
	go func() { _ = r.cqs.Serve(func() {}) }()
	t.Cleanup(r.cqs.Close)
	r.cq, err = r.cqs.Add(63)
	must(t, err)
	return r
}

func (r *rig) resolve() *ID {
	id, err := Resolve(r.t.Context(), netip.AddrPort{}, r.listener.Addr(), Options{})
	must(r.t, err)
	r.t.Cleanup(id.Close)
	return id
}

func (r *rig) newQP(id *ID) *ibverbs.QP {
	qp, err := r.device.NewQP(id.raw, r.pd, r.cq, 2, 2)
	must(r.t, err)
	return qp
}

// A side is one end of a connection.
type side struct {
	*ID
	qp   *ibverbs.QP
	down chan error
}

func (r *rig) newSide(id *ID) side { return side{id, r.newQP(id), make(chan error, 1)} }

func (s side) reportDown(err error) { s.down <- err }

func (r *rig) connect() (dialer, acceptor side) {
	dialer = r.newSide(r.resolve())
	connected := make(chan error, 1)
	go func() { connected <- dialer.Connect(r.t.Context(), Params{ReadDepth: 1}, dialer.reportDown) }()
	request, err := r.listener.Next()
	must(r.t, err)
	r.t.Cleanup(request.Close)
	acceptor = r.newSide(request)
	must(r.t, acceptor.Accept(Params{ReadDepth: 1}, acceptor.reportDown))
	must(r.t, fabrictest.Receive(r.t, connected, "end of Connect"))
	return dialer, acceptor
}

// completions returns what the queue holds, after a device has had time to flush.
func (r *rig) completions() []fabric.Completion {
	time.Sleep(50 * time.Millisecond)
	poll := fabric.Poll{Done: make([]fabric.Completion, 8)}
	r.cqs.Poll(&poll)
	return poll.Done
}

// postReceive gives qp something to flush. No message comes, so the key is never checked.
func postReceive(t *testing.T, qp *ibverbs.QP) {
	must(t, qp.Post(&fabric.Batch{Recvs: []fabric.Recv{{Buf: make([]byte, 1), Key: 1}}}))
}

// When the peer leaves, an ID disconnects in the background. By the time that runs,
// the owner may have disconnected too, and be destroying the queue pair.
func TestLateDisconnectLeavesTheQueuePairAlone(t *testing.T) {
	r := newRig(t)
	dialer, acceptor := r.connect()
	waitUntil(t, "the handshake is over", acceptor.isEstablished)
	for range cap(backgroundCalls) {
		backgroundCalls <- struct{}{}
	}
	acceptor.Disconnect()
	waitUntil(t, "the dialer knows", func() bool { return dialer.failure() != nil })
	dialer.Disconnect()
	dialer.qp.Destroy()

	// Another queue pair stands in for the freed one, and shows whether it is touched.
	standIn := r.newQP(r.resolve())
	standIn.MoveTo(dialer.raw)
	postReceive(t, standIn)
	for range cap(backgroundCalls) {
		<-backgroundCalls
	}
	if err := fabrictest.Receive(t, dialer.down, "call of down"); !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("the connection ended with %v", err)
	}
	if done := r.completions(); len(done) > 0 {
		t.Errorf("the queue pair was flushed after Disconnect had returned: %+v", done)
	}
}

// A cancelled Connect may return while its call to librdmacm has yet to run.
func TestCancelledConnectLetsGoOfTheQueuePair(t *testing.T) {
	r := newRig(t)
	dialer := r.newSide(r.resolve())
	ctx, cancel := context.WithCancel(t.Context())
	dialer.calls.Lock() // holds that call up
	connected, disconnected := make(chan error, 1), make(chan struct{})
	go func() { connected <- dialer.Connect(ctx, Params{ReadDepth: 1}, nil) }()
	time.Sleep(20 * time.Millisecond) // the test holds whether or not Connect has begun
	cancel()
	waitUntil(t, "Connect has noticed", func() bool { return dialer.failure() != nil })
	go func() {
		dialer.Disconnect()
		close(disconnected)
	}()
	select {
	case <-disconnected:
		t.Error("Disconnect returned during a call that may use the queue pair")
	case <-time.After(20 * time.Millisecond):
	}
	dialer.calls.Unlock()
	fabrictest.Receive(t, disconnected, "end of Disconnect")
	dialer.qp.Destroy()
	if err := fabrictest.Receive(t, connected, "end of Connect"); !errors.Is(err, context.Canceled) {
		t.Errorf("Connect gave %v", err)
	}

	next, acceptor := r.connect()
	if _, remote := acceptor.Addrs(); remote != next.local {
		t.Errorf("the cancelled dial sent a request from %v", remote)
	}
}

func TestLocalFailureIsReportedBeforeTheFlush(t *testing.T) {
	r := newRig(t)
	dialer, acceptor := r.connect()
	waitUntil(t, "the handshake is over", acceptor.isEstablished)
	postReceive(t, dialer.qp)
	flushed := make(chan []fabric.Completion, 1)
	dialer.mu.Lock()
	dialer.ID.down = func(error) { flushed <- r.completions() }
	dialer.mu.Unlock()
	dialer.end(ibverbs.ErrRemoved)
	if done := fabrictest.Receive(t, flushed, "call of down"); len(done) > 0 {
		t.Errorf("the owner saw %+v before it knew why", done)
	}
	if err := fabrictest.Receive(t, acceptor.down, "disconnect"); !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("the peer got %v", err)
	}
}

// cardEvent makes something happen to this process's model NIC.
func cardEvent(t *testing.T, event string) {
	t.Helper()
	if os.Getenv("MODELNIC_CARD") == "" {
		t.Skip("needs the model NIC with a profile")
	}
	if out, err := exec.Command("/dev/infiniband/fabric/event", event, strconv.Itoa(os.Getpid())).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
}

func TestNotifyMakesUpForALostReadyToUse(t *testing.T) {
	r := newRig(t)
	if r.device.IWARP() {
		t.Skip("iWARP has no such message")
	}
	cardEvent(t, "lose-rtu")
	_, acceptor := r.connect()
	if time.Sleep(50 * time.Millisecond); acceptor.isEstablished() {
		t.Fatal("the message was not lost")
	}
	acceptor.Notify()
	waitUntil(t, "the acceptor is established", acceptor.isEstablished)
	must(t, acceptor.failure())
}

func TestListenerOutlivesAFailover(t *testing.T) {
	r := newRig(t)
	dialer, acceptor := r.connect()
	current := func() *ID {
		r.listener.mu.Lock()
		defer r.listener.mu.Unlock()
		return r.listener.ids[0]
	}
	for range 3 {
		old := current()
		cardEvent(t, "addr-change")
		waitUntil(t, "the listener has a new ID", func() bool { return current() != old })
		r.connect()
	}
	must(t, errors.Join(dialer.failure(), acceptor.failure()))

	// A Close in the middle of it frees the port for good.
	cardEvent(t, "addr-change")
	must(t, r.listener.Close())
	waitUntil(t, "the port is free", func() bool {
		l, err := Listen(r.listener.Addr(), Options{})
		return err == nil && l.Close() == nil
	})
}

// A queue pair is made in another way on mlx5. rxe's provider knows that way too.
func TestQueuePairWithListedOperations(t *testing.T) {
	r := newRig(t)
	if r.device.Limits.Driver != ibverbs.RXE {
		t.Skip("needs rxe")
	}
	r.device.Limits.Driver = ibverbs.MLX5
	dialer, _ := r.connect()
	if dialer.qp.MaxInline != 188 {
		t.Errorf("%d bytes fit inline, so the list was refused", dialer.qp.MaxInline)
	}
	must(t, dialer.qp.Post(&fabric.Batch{Sends: []fabric.Send{{Op: fabric.OpRead, Signaled: true}}}))
	waitUntil(t, "the read is done", func() bool {
		done := r.completions()
		return len(done) == 1 && done[0].Err == nil
	})
}
