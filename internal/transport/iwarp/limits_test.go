package iwarp

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rdmanet/rdmanet/internal/transport/fabric"
)

func TestEmptyLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var l emptyLimit
		flood := func() (frames int) {
			for ; !l.exceeded(); frames++ {
				l.noteEmpty()
			}
			return frames
		}
		flood()
		if time.Sleep(time.Second); flood() != 1000 {
			t.Error("a second did not allow a thousand frames")
		}
		if time.Sleep(time.Hour); flood() != emptyBurst+1 {
			t.Error("an idle hour did not allow one burst")
		}
		for range 5000 {
			l.notePayload()
		}
		if got := flood(); got != 5000 {
			t.Errorf("5000 writes allowed %d probes", got)
		}
	})
}

// The test sets only a least time, which no slow machine can miss.
func TestEmptyFramesAreThrottled(t *testing.T) {
	const beyond = 200 // the frames that must wait
	const frames = 2*(emptyBurst+readAhead/20) + beyond
	for name, empty := range map[string]func(w wire, i uint32){
		"probes":   func(w wire, i uint32) { w.put(readFrame(i+1, plainTag, 0, 0)); w.frame() },
		"writes":   func(w wire, _ uint32) { w.put(taggedFrame(opWrite, plainTag, 0, "")) },
		"segments": func(w wire, _ uint32) { w.put(sendFrame(false, 1, 0, "")) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			a, w := wired(t, Provider{})
			a.Recv(fabric.Recv{ID: 1, Buf: make([]byte, 8)})
			began := time.Now()
			for i := range uint32(frames) {
				empty(w, i)
			}
			w.put(sendFrame(true, 1, 0, "done"))
			a.Expect(1)
			if took := time.Since(began); took < beyond*emptyInterval {
				t.Errorf("%d empty frames were read in %v", frames, took)
			}
		})
	}
}

// That is how it looks after this process has been stopped.
func TestGreetingThatHasArrivedOutlivesItsTimeout(t *testing.T) {
	p, w := dialed(t, Transport)
	conn := p.Endpoint.(*endpoint).tcp
	w.put([]byte{0}, reply16("10 02 0004 0001 0001"))
	_, err := conn.Read(make([]byte, 1)) // the rest came in the same segment
	check(t, err)
	check(t, conn.SetReadDeadline(longAgo))
	evicted, evict := context.WithCancel(t.Context())
	evict()
	_, err = awaitGreeting(evicted, conn, replyKey, 0)
	check(t, err)

	w.put([]byte{0})
	_, err = conn.Read(make([]byte, 1)) // no deadline is left behind
	check(t, err)
}

func TestLocalFailureIsNotAReset(t *testing.T) {
	const wsaConnAborted syscall.Errno = 10053
	for _, cause := range []error{syscall.ECONNABORTED, wsaConnAborted, syscall.ETIMEDOUT, syscall.ENETDOWN, syscall.ENOBUFS, net.ErrClosed} {
		if err := linkError(fmt.Errorf("read: %w", cause)); errors.Is(err, syscall.ECONNRESET) {
			t.Errorf("%v became %v", cause, err)
		}
	}
}

func TestErdmaIsNamed(t *testing.T) {
	p, w := dialed(t, Transport)
	done := p.StartHandshake(t.Context(), "")
	w.put(reply16("00 81 0000"))
	if err := await(t, done).Err; !errors.Is(err, syscall.EPROTO) || !strings.Contains(err.Error(), "erdma") {
		t.Errorf("got %v", err)
	}
}

func TestRetransmissionsIntoAShutWindow(t *testing.T) {
	var w hostWatch
	now := time.Now()
	for i, c := range []struct {
		silence time.Duration
		resent  uint32
		want    int
	}{
		{0, 0, 0}, {2 * time.Second, 40, 1}, {3 * time.Second, 40, 1}, {4 * time.Second, 80, 2},
		{time.Millisecond, 120, 0}, // a stopped peer's kernel answers
		{2 * time.Second, 160, 1},
	} {
		now = now.Add(time.Second)
		if got := w.unanswered(tcpProgress{silence: c.silence, resent: c.resent}, now); got != c.want {
			t.Errorf("check %d counted %d tries, want %d", i, got, c.want)
		}
	}
}
