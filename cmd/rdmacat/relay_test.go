package main

import (
	"context"
	"errors"
	"io"
	"os"
	"runtime"
	"syscall"
	"testing"
	"time"

	"github.com/rdmanet/rdmanet/rdmanet"
)

// A testRelay is one relay in the test's own process, so that its end can be seen.
type testRelay struct {
	t               *testing.T
	client, service conn
	ended           chan error
}

func newRelay(t *testing.T, front, back network) *testRelay {
	entrance, service := newServer(t, front), newServer(t, back)
	r := &testRelay{t: t, client: connect(t, entrance.url), ended: make(chan error, 1)}
	in, out := newPeer(entrance.accept()), newPeer(connect(t, service.url))
	r.service = service.accept()
	go func() {
		r.ended <- in.handle(t.Context(), 0, func(ctx context.Context, in *peer) error {
			return out.handle(ctx, 0, func(ctx context.Context, out *peer) error { return relay(ctx, in, out) })
		})
	}()
	return r
}

// endsQuietly waits for the relay to let go, with nothing to report.
func (r *testRelay) endsQuietly() {
	r.t.Helper()
	select {
	case err := <-r.ended:
		if err != nil && !errors.As(err, new(departure)) {
			r.t.Errorf("the relay ended with %v", err)
		}
	case <-time.After(patience):
		r.t.Fatal("the relay still holds its connections")
	}
}

// leave closes c so that the relay can know it. A TCP host says so only when it has
// forgotten the connection, after a minute, with the reset that is sent here at once.
func leave(t *testing.T, n network, c, other conn) {
	if n != tcp {
		must(t, c.Close())
		hearEOF(t, other)
		return
	}
	must(t, c.CloseWrite())
	hearEOF(t, other)
	resetConn(t, c)
}

func TestRelayLetsGoOfAnEndThatLeft(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("Winsock reports a reset only to a read or a write")
	}
	onPairs(t, func(t *testing.T, front, back network) {
		r := newRelay(t, front, back)
		say(t, r.service, "greeting")
		hear(t, r.client, "greeting")
		leave(t, front, r.client, r.service)
		r.endsQuietly()

		r = newRelay(t, front, back)
		leave(t, back, r.service, r.client)
		r.endsQuietly()

		// The service sends EOF, but never closes.
		r = newRelay(t, front, back)
		say(t, r.client, "question")
		hear(t, r.service, "question")
		must(t, r.service.CloseWrite())
		hearEOF(t, r.client)
		must(t, r.client.Close())
		hearEOF(t, r.service)
		r.endsQuietly()
	})
}

func TestRelayLetsGoOfATCPClientThatClosed(t *testing.T) {
	if os.Getenv("RDMANET_TEST_SOAK") == "" {
		t.Skip("TCP takes 75 s to tell, so this needs RDMANET_TEST_SOAK=1")
	}
	r := newRelay(t, tcp, soft)
	must(t, r.client.Close())
	hearEOF(t, r.service)
	r.endsQuietly()
}

func TestRelayKeepsAHalfClosedClient(t *testing.T) {
	onPairs(t, func(t *testing.T, front, back network) {
		r := newRelay(t, front, back)
		must(t, r.client.CloseWrite())
		hearEOF(t, r.service)
		time.Sleep(100 * time.Millisecond) // the relay looks at the client several times
		say(t, r.service, "slow answer")
		must(t, r.service.Close())
		hear(t, r.client, "slow answer")
		hearEOF(t, r.client)
		must(t, r.client.Close())
		r.endsQuietly()
	})
}

func TestRelayDeliversWhatAClientLeftBehind(t *testing.T) {
	on(t, confirming(), func(t *testing.T, front network) {
		onAll(t, func(t *testing.T, back network) {
			r, text := newRelay(t, front, back), noise(1, 1<<20)
			closed := make(chan error, 1)
			go func() {
				_, err := io.WriteString(r.client, text)
				closed <- errors.Join(err, r.client.Close())
			}()
			time.Sleep(100 * time.Millisecond)
			hear(t, r.service, text)
			hearEOF(t, r.service)
			must(t, <-closed)
			r.endsQuietly()
		})
	})
}

// The service answers without reading the request, and ends the connection once the
// relay has the answer. The client sends until that fails, and reads late.
func TestRelayDeliversAnAnswerToAClientThatStillSends(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux says how much a socket still has to send")
	}
	onPairs(t, func(t *testing.T, front, back network) {
		r, answer := newRelay(t, front, back), noise(1, 1<<20)
		sendErr := make(chan error, 1)
		go func() {
			var err error
			for chunk := make([]byte, 64<<10); err == nil; {
				_, err = r.client.Write(chunk)
			}
			sendErr <- err
		}()
		answered := make(chan error, 1)
		go func() {
			_, err := io.WriteString(r.service, answer)
			service := &peer{conn: r.service}
			await(t.Context(), func() bool { return service.unacknowledged() == 0 })
			answered <- errors.Join(err, r.service.Close())
		}()
		time.Sleep(100 * time.Millisecond)
		hear(t, r.client, answer)
		must(t, <-answered)
		if err := <-sendErr; !errors.Is(err, syscall.EPIPE) && !errors.Is(err, syscall.ECONNRESET) {
			t.Errorf("the client's sending ended with %v", err)
		}
	})
}

func TestRelayConfirmsNothingForAnEndThatFailedAfterEOF(t *testing.T) {
	on(t, confirming(), func(t *testing.T, n network) {
		r := newRelay(t, n, n)
		say(t, r.client, "data")
		hear(t, r.service, "data")
		must(t, r.service.CloseWrite())
		hearEOF(t, r.client)
		resetConn(t, r.service)
		if err := r.client.(*rdmanet.Conn).Shutdown(t.Context()); !errors.Is(err, syscall.ECONNRESET) {
			t.Errorf("Shutdown gave %v, want a reset", err)
		}
		r.endsQuietly()
	})
}
