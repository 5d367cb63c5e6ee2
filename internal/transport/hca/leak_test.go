//go:build linux

package hca

import (
	"context"
	"os"
	"regexp"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rdmanet/rdmanet/internal/os/memlock"
	"github.com/rdmanet/rdmanet/internal/transport/fabric"
	"github.com/rdmanet/rdmanet/internal/transport/fabrictest"
)

// usage is what the process holds. The soft devices map each queue.
type usage struct {
	goroutines, descriptors, queueMappings int
	pinned                                 int64
	vmPin                                  string
}

var vmPinLine = regexp.MustCompile(`VmPin:\s*(\d+)`)

func measure(t testing.TB) usage {
	t.Helper()
	fds, err := os.ReadDir("/proc/self/fd")
	check(t, err)
	mappings, err := os.ReadFile("/proc/self/maps")
	check(t, err)
	status, err := os.ReadFile("/proc/self/status")
	check(t, err)
	return usage{
		goroutines:    runtime.NumGoroutine(),
		descriptors:   len(fds),
		queueMappings: strings.Count(string(mappings), "/dev/infiniband/"),
		pinned:        PinnedBytes(),
		vmPin:         string(vmPinLine.FindSubmatch(status)[1]),
	}
}

func eventually(t testing.TB, done func() bool) bool {
	t.Helper()
	for end := time.Now().Add(fabrictest.Patience); time.Now().Before(end); time.Sleep(20 * time.Millisecond) {
		if done() {
			return true
		}
	}
	return false
}

// wantNoBlockedThread waits until no goroutine is inside librdmacm.
func wantNoBlockedThread(t *testing.T) {
	t.Helper()
	inLibrary := regexp.MustCompile(`verbs\._C2?func_(rn_rdma_|connect_)\w+`)
	stacks := make([]byte, 1<<20)
	var call []byte
	if !eventually(t, func() bool {
		call = inLibrary.Find(stacks[:runtime.Stack(stacks, true)])
		return call == nil
	}) {
		t.Fatalf("a thread is blocked in %s", call)
	}
}

// baseline returns the usage of a process that has had a connection.
func baseline(t *testing.T) usage {
	deviceAddr(t)
	t.Run("warm up", func(t *testing.T) { pair(t, false) })
	closeDevices(t)
	return measure(t)
}

func (u usage) returns(t *testing.T) {
	t.Helper()
	var now usage
	if !eventually(t, func() bool {
		now = measure(t)
		// When u was measured, goroutines may have been on their way out, and package
		// cm may have had a spare event channel.
		now.goroutines = max(now.goroutines, u.goroutines)
		now.descriptors = max(now.descriptors, u.descriptors)
		return now == u
	}) {
		t.Fatalf("had %+v, and now %+v", u, now)
	}
}

func TestNothingLeaks(t *testing.T) {
	before := baseline(t)
	t.Run("work", func(t *testing.T) {
		closed := listen(t, deviceAddr(t), testOptions)
		l := listen(t, deviceAddr(t), testOptions)
		check(t, closed.Close())
		bystander, itsPeer := connect(t, l, l.Addr(), testOptions)
		for i := range 25 {
			opts := testOptions
			opts.OwnDomain = i%2 == 0
			a, b := connect(t, l, l.Addr(), opts)
			_, slots := a.Pools()
			slot, _, err := slots.Get()
			check(t, err)
			slots.Put(slot)
			a.Close()
			b.Close()

			a, answered := dial(t.Context(), t, closed.Addr(), opts)
			wantErr(t, result(t, answered), syscall.ECONNREFUSED)
			a.Close()

			ctx, cancel := context.WithCancel(t.Context())
			a, answered = dial(ctx, t, l.Addr(), opts)
			r := fabrictest.NextRequest(t, l)
			cancel()
			wantErr(t, result(t, answered), context.Canceled)
			a.Close()
			r.Reject(nil)

			_, err = Transport.Dial(ctx, anyAddr, l.Addr(), opts)
			wantErr(t, err, context.Canceled)
		}
		bystander.tell(itsPeer, "unharmed")
	})
	before.returns(t)
}

func TestConnectionsShareGoroutinesAndDescriptors(t *testing.T) {
	baseline(t)
	l := listen(t, deviceAddr(t), testOptions)
	connect(t, l, l.Addr(), testOptions)
	one := measure(t)
	for range 20 {
		connect(t, l, l.Addr(), testOptions)
	}
	var many usage
	if !eventually(t, func() bool {
		many = measure(t)
		return many.goroutines <= one.goroutines && many.descriptors <= one.descriptors
	}) {
		t.Fatalf("one connection takes %+v, and many %+v", one, many)
	}
}

func TestSlotsLeaveRoomForRings(t *testing.T) {
	if memlock.Privileged() {
		t.Skip("CAP_IPC_LOCK lifts the limit; run as an ordinary user")
	}
	baseline(t)
	var old unix.Rlimit
	check(t, unix.Getrlimit(unix.RLIMIT_MEMLOCK, &old))
	const limit = 2 << 20
	check(t, unix.Setrlimit(unix.RLIMIT_MEMLOCK, &unix.Rlimit{Cur: limit, Max: old.Max}))
	defer func() { check(t, unix.Setrlimit(unix.RLIMIT_MEMLOCK, &old)) }()
	drain := func(p fabric.Pool) (int, error) {
		for n := 0; ; n++ {
			block, _, err := p.Get()
			if err != nil {
				return n, err
			}
			t.Cleanup(func() { p.Put(block) })
			if n*len(block) > limit {
				t.Fatalf("the device has pinned %d blocks of %d bytes, beyond the limit", n, len(block))
			}
		}
	}
	a, b := pair(t, true)
	rings, ours := a.Pools()
	_, theirs := b.Pools()
	n, _ := drain(ours)
	m, err := drain(theirs)
	wantErr(t, err, syscall.ENOMEM)
	if got := (n + m) * fabric.SlotSize; got > limit*3/8 || got < limit/4 {
		t.Errorf("slots took %d of %d bytes", got, limit)
	}
	n, err = drain(rings)
	wantErr(t, err, fabric.ErrUnavailable)
	if n == 0 || !strings.Contains(err.Error(), "ulimit -l") {
		t.Errorf("got %d rings, and then: %v", n, err)
	}
}

// BenchmarkConnect keeps its connections: run it with -benchtime 5000x to see
// 10,000 ends.
func BenchmarkConnect(b *testing.B) {
	l := listen(b, deviceAddr(b), testOptions)
	for b.Loop() {
		connect(b, l, l.Addr(), testOptions)
	}
	u := measure(b)
	b.ReportMetric(float64(u.pinned)/float64(2*b.N), "pinned-B/end")
	b.ReportMetric(float64(u.goroutines), "goroutines")
	b.ReportMetric(float64(u.descriptors), "descriptors")
}
