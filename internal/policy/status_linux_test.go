package policy

import (
	"bytes"
	"context"
	"net"
	"runtime/pprof"
	"strings"
	"testing"
	"time"
)

// awaitStatusServer waits until the server's goroutine exists, or until it does not.
func awaitStatusServer(t *testing.T, want bool) {
	t.Helper()
	for end := time.Now().Add(time.Minute); ; time.Sleep(time.Millisecond) {
		var stacks bytes.Buffer
		must(t, pprof.Lookup("goroutine").WriteTo(&stacks, 1))
		if strings.Contains(stacks.String(), "status.(*Server).serve") == want {
			return
		}
		if time.Now().After(end) {
			t.Fatalf("that the status server runs should be %v", want)
		}
	}
}

func TestTheStatusServerRunsWhileAnythingIsOpen(t *testing.T) {
	onSim(t)
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	for name, end := range map[string]func(Stream){
		"Close":    func(s Stream) { _ = s.Close() },
		"Shutdown": func(s Stream) { _ = s.Shutdown(cancelled) },
		"Abandon":  Stream.Abandon,
	} {
		t.Run(name, func(t *testing.T) {
			awaitStatusServer(t, false)
			l, _ := listenOnBoth(t, SocketOptions{})
			awaitStatusServer(t, true)
			dialled, err := Dialer{}.Dial(t.Context(), "rdma", simAddr.String())
			must(t, err)
			accepted := acceptOne(t, l)
			must(t, l.Close())
			wantErr(t, l.Close(), net.ErrClosed)
			end(dialled.Stream)
			end(dialled.Stream)
			time.Sleep(200 * time.Millisecond) // for the server to stop, if it would
			awaitStatusServer(t, true)
			end(accepted.Stream)
			awaitStatusServer(t, false)
		})
	}
}
