//go:build linux

package hca

import (
	"context"
	"errors"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rdmanet/rdmanet/internal/transport/fabric"
	"github.com/rdmanet/rdmanet/internal/transport/fabrictest"
)

func needProfile(t *testing.T) {
	t.Helper()
	if os.Getenv("MODELNIC_CARD") == "" {
		t.Skip("needs the model NIC with a profile")
	}
}

func TestReadDepthIsAgreed(t *testing.T) {
	for _, c := range []struct {
		name                   string
		reported, stated, want int
	}{
		{"both say the same", 8, 8, 8},
		{"only the driver tells", 8, 0, 8},
		{"only the hello tells", 0, 8, 8},
		{"neither tells", 0, 0, 1},
		{"the driver gives its own limit", 128, 4, 4},
		{"the hello claims more than the driver", 4, 255, 4},
		{"the peer can do more than this end", 0, 255, fabric.MaxReadDepth},
	} {
		e := &cmEndpoint{endpoint: endpoint{info: fabric.Info{ReadDepth: fabric.MaxReadDepth}}}
		e.agreeReadDepth(c.reported)
		if got := e.PeerReadDepth(c.stated); got != c.want || e.Info().ReadDepth != c.want {
			t.Errorf("%s: got %d, want %d", c.name, got, c.want)
		}
	}
}

func TestPinnedBytesAreWhatTheKernelCounts(t *testing.T) {
	needProfile(t)
	before := baseline(t)
	const ends = 7 // which fill the first CQ
	for range ends {
		e := unconnected(t, fabric.Options{SendDepth: fabric.SendDepth, RecvDepth: fabric.RecvDepth})
		rings, _ := e.Pools()
		e.Borrow(rings)
	}
	now := measure(t)
	kibibytes := func(u usage) int64 {
		n, err := strconv.ParseInt(u.vmPin, 10, 64)
		check(t, err)
		return n
	}
	counted, charged := (now.pinned-before.pinned)>>10, kibibytes(now)-kibibytes(before)
	t.Logf("%d KiB are counted, and the kernel has %d", counted, charged)
	// A page of doorbell records, which all queues share, is not counted.
	if counted > charged || counted < charged-4 {
		t.Error("that is not the same")
	}
	if os.Getenv("MODELNIC_CARD") == "mlx5" && charged > ends*64 {
		t.Error("that is over 64 KiB for each queue pair")
	}
}

func TestOverrunIsNoReset(t *testing.T) {
	needProfile(t)
	freshDevice(t, 2)
	a, _ := pair(t, false)
	waiting := unconnected(t, testOptions)
	run(t, "/dev/infiniband/fabric/event overrun "+strconv.Itoa(os.Getpid()))
	wantErr(t, a.whyDown(), syscall.ECONNABORTED)
	wantErr(t, result(t, waiting.StartHandshake(t.Context(), "")), syscall.ECONNABORTED)
}

// The model gives a new queue pair the number of the last one that was destroyed.
func TestCompletionsSurviveAnothersEnd(t *testing.T) {
	needProfile(t)
	freshDevice(t, 2)
	a, b := pair(t, false)
	gone, gonePeer := pair(t, false)
	gonePeer.Send(gonePeer.message("for the destroyed one"))
	const count = 100 // more than one poll takes
	a.Send(slices.Repeat([]fabric.Send{a.message("kept")}, count)...)
	gone.Close()
	next, nextPeer := pair(t, false)
	nextPeer.tell(next, "its own")
	for i := range uint64(count) {
		if c := b.Expect(1 + i); string(b.slot(c.ID).Buf[:c.Len]) != "kept" { // connect has used receive 0
			t.Fatalf("got %+v", c)
		}
	}
}

func TestSilentPeerIsATimeoutOnBNXT(t *testing.T) {
	if os.Getenv("MODELNIC_CARD") != "bnxt_re" {
		t.Skip("needs the model NIC with the profile bnxt_re")
	}
	opts := testOptions
	opts.AckTimeout = time.Millisecond
	l := listen(t, deviceAddr(t), opts)
	a, _ := connect(t, l, l.Addr(), opts)
	run(t, "/dev/infiniband/fabric/event path-down "+strconv.Itoa(os.Getpid()))
	defer run(t, "/dev/infiniband/fabric/event path-up "+strconv.Itoa(os.Getpid()))
	wantErr(t, a.try(a.message("lost")), syscall.ETIMEDOUT)
	wantErr(t, a.whyDown(), syscall.ETIMEDOUT)
	wantErr(t, a.Post(&fabric.Batch{Sends: []fabric.Send{a.message("late")}}), fabric.ErrFlushed)
}

func TestMissingFeaturesHaveACause(t *testing.T) {
	needProfile(t)
	want := map[string][2]string{
		"mlx5": {"", ""}, "mana": {"the device has none", "mana gets that wrong before rdma-core 61"},
		"bnxt_re": {"bnxt_re gets that wrong before rdma-core 47", ""},
	}
	causes, ok := want[os.Getenv("MODELNIC_CARD")]
	if !ok {
		causes[0] = "the device has none"
	}
	e := unconnected(t, testOptions)
	info := e.Info()
	if info.Atomics != (causes[0] == "") || !strings.Contains(info.WhyNoAtomics, causes[0]) ||
		(e.Domain() != nil) != (causes[1] == "") || !strings.Contains(info.WhyNoTail, causes[1]) {
		t.Errorf("got %+v, want the causes %q", info, causes)
	}
}

func TestFailedPostIsNoReset(t *testing.T) {
	e := unconnected(t, fabric.Options{SendDepth: 1, RecvDepth: 1})
	rings, _ := e.Pools()
	ring, key := e.Borrow(rings)
	var err error
	for i := 0; i < 1<<16 && err == nil; i++ { // until the queue is full
		err = e.Post(&fabric.Batch{Recvs: []fabric.Recv{{Buf: ring[:1], Key: key}}})
	}
	wantErr(t, err, syscall.ECONNABORTED)
}

// The queue pair is destroyed while a cancelled handshake is at any of its steps.
func TestCloseRightAfterCancel(t *testing.T) {
	l := listen(t, deviceAddr(t), fabric.Options{Backlog: 100})
	go func() {
		for r, err := l.Next(); err == nil; r, err = l.Next() {
			r.Reject(nil)
		}
	}()
	for i := range 50 {
		ep, err := Transport.Dial(t.Context(), anyAddr, l.Addr(), fabric.Options{SendDepth: 1, RecvDepth: 1})
		check(t, err)
		e := fabrictest.NewEnd(t, ep)
		ctx, cancel := context.WithTimeout(t.Context(), time.Duration(i*i)*time.Microsecond/2)
		_, err = e.Handshake(ctx, nil, func(error) {})
		e.Close()
		cancel()
		if !errors.Is(err, syscall.ECONNREFUSED) {
			wantErr(t, err, context.DeadlineExceeded)
		}
	}
}
