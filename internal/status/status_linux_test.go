package status

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/rdmanet/rdmanet/internal/engine"
)

func TestMain(m *testing.M) {
	namePrefix = fmt.Sprintf("@rdmanet/test/%x/", rand.Uint64())
	readTimeout = time.Minute
	goleak.VerifyTestMain(m)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func collect(t *testing.T) []Reply {
	t.Helper()
	replies, err := Collect(t.Context())
	must(t, err)
	return replies
}

// awaitSockets waits until there are n.
func awaitSockets(t *testing.T, n int) []string {
	t.Helper()
	for end := time.Now().Add(time.Minute); ; time.Sleep(time.Millisecond) {
		names, err := socketNames()
		must(t, err)
		if len(names) == n {
			return names
		}
		if time.Now().After(end) {
			t.Fatalf("the sockets are %v, want %d", names, n)
		}
	}
}

// hold returns a server that is held until the test ends.
func hold(t *testing.T, status func() engine.Status) *Server {
	s := &Server{Status: status}
	s.Hold()
	t.Cleanup(func() {
		s.Release()
		s.update() // without the linger
	})
	return s
}

func nothing() engine.Status { return engine.Status{} }

var here, there = netip.MustParseAddrPort("192.0.2.1:80"), netip.MustParseAddrPort("[fe80::1%ib0]:4000")

func TestCollectReadsWhatTheEngineSays(t *testing.T) {
	hold(t, func() engine.Status {
		return engine.Status{
			Listeners: []engine.ListenerStatus{{Scope: "auto", Addr: here, Waiting: 2}},
			Trunks: []engine.TrunkStatus{{ID: 7, Scope: "verbs mlx5_0", Device: "mlx5_0", Local: here, Remote: there,
				Streams: []engine.StreamStatus{{ID: 3, State: "connected", Local: here, Remote: there, Unread: 5}}}},
		}
	})
	want := []Entry{
		{Kind: Listener, Network: "auto", Local: here, Queued: 2},
		{Kind: Trunk, ID: 7, Network: "verbs", Device: "mlx5_0", Local: here, Remote: there},
		{Kind: Stream, ID: 3, State: "connected", Local: here, Remote: there, Queued: 5},
	}
	if got := collect(t); len(got) != 1 || got[0].PID != os.Getpid() || got[0].Err != nil || !slices.Equal(got[0].Entries, want) {
		t.Errorf("got %+v", got)
	}
}

func TestTwoServersInOneProcess(t *testing.T) {
	hold(t, nothing)
	hold(t, nothing)
	if got := collect(t); len(got) != 2 || got[0].Err != nil || got[1].Err != nil {
		t.Errorf("got %+v", got)
	}
}

func TestTheSocketLastsAsLongAsAHold(t *testing.T) {
	s := &Server{Status: nothing}
	for range 2 {
		s.Hold()
		s.Hold()
		s.Release()
		s.update()
		if got := collect(t); len(got) != 1 {
			t.Fatalf("with one hold left, got %+v", got)
		}
		s.Release()
		awaitSockets(t, 0)
	}
}

func TestACopyOfTheDescriptorDoesNotKeepACallerWaiting(t *testing.T) {
	s := &Server{Status: nothing}
	s.Hold()
	inherited, err := s.listener.File()
	must(t, err)
	defer inherited.Close()
	s.Release()
	s.update()
	awaitSockets(t, 1)
	if got := collect(t); len(got) != 0 {
		t.Errorf("got %+v", got)
	}
}

func TestAFailureToOpenIsTriedAgain(t *testing.T) {
	hold(t, nothing) // starts Go's netpoller, which needs descriptors too
	var limit syscall.Rlimit
	must(t, syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit))
	must(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Max: limit.Max}))
	s := hold(t, nothing)
	s.mu.Lock()
	failed := s.listener == nil
	s.mu.Unlock()
	must(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &limit))
	if !failed {
		t.Fatal("the socket was opened without a descriptor")
	}
	awaitSockets(t, 2)
}

func TestWhoMayAsk(t *testing.T) {
	for users, want := range map[[2]uint32]bool{
		{0, 1000}: true, {1000, 1000}: true, {0, overflowUID}: true,
		{1001, 1000}: false, {1000, 0}: false, {overflowUID, overflowUID}: false,
	} {
		if mayAsk(users[0], users[1]) != want {
			t.Errorf("that user %d may ask user %d should be %v", users[0], users[1], want)
		}
	}
}

func TestPeersThatDoNotReadAreBoundedAndDropped(t *testing.T) {
	var started atomic.Int32
	entered, proceed := make(chan struct{}, maxReplies+1), make(chan struct{})
	large := engine.Status{Listeners: make([]engine.ListenerStatus, 200000)} // more than a socket holds
	hold(t, func() engine.Status {
		started.Add(1)
		entered <- struct{}{}
		<-proceed
		return large
	})
	var conns []net.Conn
	for range maxReplies + 1 {
		conn, err := net.Dial("unix", awaitSockets(t, 1)[0])
		must(t, err)
		defer conn.Close()
		conns = append(conns, conn)
	}
	for range maxReplies {
		<-entered
	}
	time.Sleep(20 * time.Millisecond) // for one more to start, if it could
	if n := started.Load(); n != maxReplies {
		t.Errorf("%d replies are under way", n)
	}
	close(proceed)
	<-entered // so the server has given up on another
	cutShort := 0
	for _, conn := range conns {
		_, err := readReply(conn, func() bool { return true })
		if errors.Is(err, errCutShort) || errors.Is(err, errNoReply) {
			cutShort++
		}
	}
	if cutShort == 0 {
		t.Error("every reply was finished")
	}
}

func TestASocketThatNeverAnswers(t *testing.T) {
	l, err := net.Listen("unix", namePrefix+"stopped")
	must(t, err)
	defer l.Close()
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	conn, err := net.Dial("unix", l.Addr().String())
	must(t, err)
	defer conn.Close()
	if got := read(ctx, conn, newBudget(1)); got.PID != os.Getpid() || !errors.Is(got.Err, errSilent) {
		t.Errorf("got %+v", got)
	}
}

func TestBadReplies(t *testing.T) {
	const trunk = `{"kind":"trunk","id":1}` + "\n"
	for text, want := range map[string]error{
		"":                              errNoReply,
		"{":                             errCutShort,
		trunk:                           errCutShort,
		"hello\n\n":                     errMalformed,
		"{}\n\n":                        errMalformed,
		strings.Repeat(" ", 2*maxLine):  errMalformed,
		strings.Repeat(trunk, 3) + "\n": errTooLong,
		`{"kind":"stream"}` + "\n\n":    errMalformed,
		`{"kind":"trunk","local":"node7:80"}` + "\n\n":                            errMalformed,
		`{"kind":"trunk","queued":-1}` + "\n\n":                                   errMalformed,
		`{"kind":"trunk","device":"` + strings.Repeat("x", maxWord+1) + "\"}\n\n": errMalformed,
	} {
		budget := newBudget(2)
		entries, err := readReply(strings.NewReader(text), func() bool { return budget.spend(1000) })
		if entries != nil || !errors.Is(err, want) {
			t.Errorf("%.60q gave %v, %v; want %v", text, entries, err, want)
		}
		if !budget.spend(1001) {
			t.Errorf("%.60q used another user's share", text)
		}
	}
}

func TestTheTextOfAReplyIsPlain(t *testing.T) {
	const text = `{"kind":"trunk","network":"a b","device":"\u001b[2J","state":"\n\t\u009b","local":"[fe80::1%\r]:1","remote":"[fe80::1%\u202e]:1"}` + "\n\n"
	at := netip.MustParseAddrPort("[fe80::1%?]:1")
	want := []Entry{{Kind: Trunk, Network: "a?b", Device: "?[2J", State: "???", Local: at, Remote: at}}
	// The end of the reply is its empty line, since a forked child may keep the socket open.
	never, _ := io.Pipe()
	got, err := readReply(io.MultiReader(strings.NewReader(text), never), func() bool { return true })
	if err != nil || !slices.Equal(got, want) {
		t.Errorf("got %+v, %v", got, err)
	}
}
