//go:build linux

package hca

import (
	"errors"
	"net/netip"
	"runtime"
	"slices"
	"syscall"
	"testing"

	"github.com/rdmanet/rdmanet/internal/transport/fabric"
	"github.com/rdmanet/rdmanet/internal/transport/fabrictest"
)

// perFirstCQ is how many endpoints with testOptions fit in a queue's first CQ.
const perFirstCQ = firstCQSize / (2 * depth)

// freshDevice makes the test's endpoints find a device with no queue yet, on a
// host with that many processors.
func freshDevice(t *testing.T, processors int) {
	deviceAddr(t)
	closeDevices(t)
	before := runtime.GOMAXPROCS(processors)
	t.Cleanup(func() { runtime.GOMAXPROCS(before) })
}

// unconnected returns an endpoint that has its queues and nothing else.
func unconnected(t *testing.T, opts fabric.Options) *fabrictest.End {
	t.Helper()
	ep, err := Transport.Dial(t.Context(), anyAddr, netip.AddrPortFrom(deviceAddr(t).Addr(), 9), opts)
	check(t, err)
	return fabrictest.NewEnd(t, ep)
}

func roomOf(e *fabrictest.End) reservation { return e.Endpoint.(*cmEndpoint).room }

func cqSizes(q *queue, size func(*cq) int) (sizes []int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, c := range q.cqs {
		sizes = append(sizes, size(c))
	}
	return sizes
}

// wantCQs checks the sizes that the CQs were made with.
func wantCQs(t *testing.T, q *queue, want ...int) {
	t.Helper()
	if sizes := cqSizes(q, func(c *cq) int { return c.Size }); !slices.Equal(sizes, want) {
		t.Fatalf("the queue has CQs of %v entries, want %v", sizes, want)
	}
}

// pollAll empties q, and returns how many completions it held.
func pollAll(q fabric.CompletionQueue) (n int) {
	p := fabric.Poll{Done: make([]fabric.Completion, 100)}
	for len(p.Done) == cap(p.Done) {
		q.Poll(&p)
		n += len(p.Done)
	}
	return n
}

func TestArming(t *testing.T) {
	a, b := pair(t, false)
	poll := fabric.Poll{Arm: true, Retries: 100, Done: make([]fabric.Completion, 4)}
	if a.Queue().Poll(&poll); len(poll.Done) != 0 {
		t.Fatalf("an idle poll gave %+v", poll.Done)
	}
	b.Send(b.message("x"))
	for len(poll.Done) == 0 {
		fabrictest.Receive(t, a.Ready, "call of Ready")
		a.Queue().Poll(&poll)
	}
	for range 500 { // a lost wake-up would stall this
		a.tell(b, "ping")
		b.tell(a, "pong")
	}
}

func TestEndpointsAreSpreadOverQueues(t *testing.T) {
	const maxQueues = 8
	for processors, want := range map[int]int{1: 1, 7: 1, 8: 2, 64: maxQueues} {
		t.Run("", func(t *testing.T) {
			freshDevice(t, processors)
			counts := map[fabric.CompletionQueue]int{}
			for range 2 * maxQueues {
				counts[unconnected(t, fabric.Options{SendDepth: 1, RecvDepth: 1}).Queue()]++
			}
			for _, n := range counts {
				if n != 2*maxQueues/want {
					t.Fatalf("with %d processors a queue has %d endpoints, want %d equal queues", processors, n, want)
				}
			}
		})
	}
}

// fillCQs has both ends of some connections use all of their entries.
func fillCQs(ends []*end) {
	for _, e := range ends {
		send := e.message("x")
		send.Signaled = true
		e.Send(slices.Repeat([]fabric.Send{send}, depth)...)
	}
}

// emptyCQs checks that no completion of fillCQs was lost.
func emptyCQs(t *testing.T, ends []*end) {
	t.Helper()
	for _, e := range ends {
		for range 2 * depth {
			check(t, e.Next().Err)
		}
	}
}

func TestQueueGrowsAndShrinks(t *testing.T) {
	freshDevice(t, 2)
	l := listen(t, deviceAddr(t), testOptions)
	var ends []*end
	for range 2 * perFirstCQ {
		a, b := connect(t, l, l.Addr(), testOptions)
		ends = append(ends, a, b)
	}
	q := roomOf(ends[0].End).queue
	wantCQs(t, q, 1023, 2047, 4095)

	fillCQs(ends)
	emptyCQs(t, ends)

	for _, e := range ends[:len(ends)-1] {
		e.Close()
	}
	wantCQs(t, q, 1023, 4095)
	ends[len(ends)-1].Stop()
	wantCQs(t, q, 1023)
}

func TestEndpointLargerThanTheFirstCQ(t *testing.T) {
	freshDevice(t, 2)
	e := unconnected(t, fabric.Options{SendDepth: 1000, RecvDepth: 1000})
	wantCQs(t, roomOf(e).queue, 2000)
}

func TestSleeperHearsOfANewCQ(t *testing.T) {
	freshDevice(t, 2)
	first := unconnected(t, fabric.Options{SendDepth: 512, RecvDepth: 511})
	first.Queue().Poll(&fabric.Poll{Arm: true, Done: make([]fabric.Completion, 1)})

	l := listen(t, deviceAddr(t), testOptions)
	a, answered := dial(t.Context(), t, l.Addr(), testOptions)
	accept(t, fabrictest.NextRequest(t, l))
	check(t, result(t, answered))
	wantCQs(t, roomOf(first).queue, 1023, 2047)
	a.Send(a.message("x"))
	fabrictest.Receive(t, first.Ready, "call of Ready")
}

func TestBusyCQStarvesNoOther(t *testing.T) {
	freshDevice(t, 2)
	l := listen(t, deviceAddr(t), testOptions)
	a, aPeer := connect(t, l, l.Addr(), testOptions)
	unconnected(t, testOptions) // takes the rest of the first CQ
	b, bPeer := connect(t, l, l.Addr(), testOptions)
	wantCQs(t, roomOf(a.End).queue, 1023, 2047)

	// The length of a message tells which CQ it came through. The test watches the
	// last one's buffer, since a poll would take the completions.
	const count = 20
	for i, ends := range [][2]*end{{a, aPeer}, {b, bPeer}} {
		ends[0].Send(slices.Repeat([]fabric.Send{ends[0].message("xx"[:1+i])}, count)...)
		if !eventually(t, func() bool { return ends[1].slot(count).Buf[0] == 'x' }) {
			t.Fatal("the messages did not arrive")
		}
	}
	poll := fabric.Poll{Done: make([]fabric.Completion, 1)}
	var lengths [3]int
	for range count / 2 {
		a.Queue().Poll(&poll)
		lengths[poll.Done[0].Len]++
	}
	if lengths[1] != lengths[2] {
		t.Errorf("polls took %d completions from one CQ, and %d from the other", lengths[1], lengths[2])
	}
}

func TestRoomReturnsOnceAPollHasEmptiedTheCQ(t *testing.T) {
	freshDevice(t, 2)
	a, b := pair(t, false)
	first := roomOf(a.End).cq
	fitsInFirst := func() bool {
		e := unconnected(t, testOptions)
		defer e.Close()
		return roomOf(e).cq == first
	}
	for range perFirstCQ - 2 {
		if !fitsInFirst() {
			t.Fatal("the first CQ is full too soon")
		}
	}
	if fitsInFirst() {
		t.Fatal("room came back without a poll")
	}

	a.Send(a.message("x"))
	a.Queue().Poll(&fabric.Poll{}) // it has no room for an answer, so it empties nothing
	if fitsInFirst() {
		t.Fatal("room came back after a poll that did not empty the CQ")
	}

	b.Next()
	if !fitsInFirst() {
		t.Fatal("room did not come back")
	}
}

// Closed connections leave flushed receives that nobody polls. They must neither
// overrun the CQ nor disturb the connection that shares it.
func TestStaleCompletions(t *testing.T) {
	freshDevice(t, 2)
	a, b := pair(t, false)
	l := listen(t, deviceAddr(t), testOptions)
	for range 3 {
		for range 2 * firstCQSize / depth {
			c, answered := dial(t.Context(), t, l.Addr(), testOptions)
			d := accept(t, fabrictest.NextRequest(t, l))
			check(t, result(t, answered))
			c.Close()
			if err := d.whyDown(); !errors.Is(err, syscall.ECONNREFUSED) { // if the close overtakes the handshake
				wantErr(t, err, fabric.ErrDisconnected)
			}
			d.Close()
		}
		if stale := pollAll(a.Queue()); stale > firstCQSize-4*depth {
			t.Fatalf("%d stale completions took the room of live queue pairs", stale)
		}
		a.tell(b, "unharmed")
		b.tell(a, "unharmed")
	}
}

func TestFailedCQEndsOnlyItsConnections(t *testing.T) {
	freshDevice(t, 2)
	l := listen(t, deviceAddr(t), testOptions)
	a, b := connect(t, l, l.Addr(), testOptions)
	waiting := unconnected(t, testOptions)
	c, d := connect(t, l, l.Addr(), testOptions)
	room := roomOf(a.End)
	wantCQs(t, room.queue, 1023, 2047)

	a.Endpoint.(*cmEndpoint).device.failCQ(room.cq.Tag, syscall.EIO)
	first, second := a.whyDown(), b.whyDown()
	if !errors.Is(first, syscall.EIO) {
		first, second = second, first
	}
	wantErr(t, first, syscall.EIO)
	// On iWARP the end that fails first disconnects, which the other may see before its own turn.
	if !a.Info().ReadsNeedRemoteWrite || !errors.Is(second, fabric.ErrDisconnected) {
		wantErr(t, second, syscall.EIO)
	}
	wantErr(t, result(t, waiting.StartHandshake(t.Context(), "")), syscall.EIO)
	c.tell(d, "unharmed")

	a.Close()
	b.Close()
	waiting.Close()
	wantCQs(t, room.queue, 2047)
}

// A blockedConsumer stays in Ready until it is told to go on.
type blockedConsumer struct{ entered, proceed chan struct{} }

func (c blockedConsumer) Ready() {
	c.entered <- struct{}{}
	<-c.proceed
}

func TestDeviceClosesDuringReady(t *testing.T) {
	freshDevice(t, 2)
	l := listen(t, deviceAddr(t), testOptions)
	dialer, err := Transport.Dial(t.Context(), anyAddr, l.Addr(), testOptions)
	check(t, err)
	consumer := blockedConsumer{make(chan struct{}, 2), make(chan struct{})}
	defer close(consumer.proceed)
	queue := dialer.Queue()
	queue.Consumer(func() fabric.Consumer { return consumer })
	answered := make(chan fabrictest.Answer, 1)
	go func() {
		_, err := dialer.Handshake(t.Context(), nil, func(error) {})
		answered <- fabrictest.Answer{Err: err}
	}()
	acceptor, err := fabrictest.NextRequest(t, l).Open()
	check(t, err)
	_, err = acceptor.Handshake(t.Context(), nil, func(error) {})
	check(t, err)
	check(t, result(t, answered))

	poll := fabric.Poll{Arm: true, Done: make([]fabric.Completion, 4)}
	queue.Poll(&poll)
	check(t, dialer.Post(&fabric.Batch{Sends: []fabric.Send{{Op: fabric.OpRead, Signaled: true}}}))
	fabrictest.Receive(t, consumer.entered, "call of Ready")
	for _, e := range []fabric.Endpoint{dialer, acceptor} {
		e.Stop()
		e.Close()
	}
	closeDevices(t)
	if queue.Poll(&poll); len(poll.Done) != 0 {
		t.Errorf("the queue of a closed device gave %+v", poll.Done)
	}
}

func BenchmarkEmptyPoll(b *testing.B) {
	a, _ := pair(b, false)
	queue, poll := a.Queue(), fabric.Poll{Done: make([]fabric.Completion, 16)}
	for b.Loop() {
		queue.Poll(&poll)
	}
}

// BenchmarkPostAndPoll sends 64 bytes to an endpoint of the same queue, and polls
// until they have come.
func BenchmarkPostAndPoll(b *testing.B) {
	from, to := pair(b, false)
	send := fabric.Batch{Sends: []fabric.Send{from.message(string(make([]byte, 64)))}}
	recv := fabric.Batch{Recvs: []fabric.Recv{to.slot(0)}}
	queue, poll := to.Queue(), fabric.Poll{Retries: 100, Done: make([]fabric.Completion, 16)}
	for i := 0; b.Loop(); i++ {
		send.Sends[0].ID, send.Sends[0].Signaled = 1<<40, i%16 == 0
		check(b, from.Post(&send))
		for arrived := false; !arrived; {
			queue.Poll(&poll)
			for _, c := range poll.Done {
				arrived = arrived || c.ID != 1<<40
			}
		}
		check(b, to.Post(&recv))
	}
}
