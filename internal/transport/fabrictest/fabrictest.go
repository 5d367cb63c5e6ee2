// Package fabrictest helps to test the transports. An [End] stands in for the
// stream engine as the owner of an endpoint.
package fabrictest

import (
	"net/netip"
	"testing"
	"time"

	"github.com/rdmanet/rdmanet/internal/transport/fabric"
)

// Patience bounds every wait for something that should happen at once, even
// under emulation.
const Patience = time.Minute

// Receive returns the next value of c. If none comes, it fails the test and says
// what was awaited.
func Receive[T any](t testing.TB, c <-chan T, what string) T {
	t.Helper()
	select {
	case v := <-c:
		return v
	case <-time.After(Patience):
		t.Fatalf("no %s", what)
		panic("unreachable")
	}
}

// Listen returns a listener that is closed when the test ends.
func Listen(t testing.TB, tr fabric.Transport, addr netip.AddrPort, opts fabric.Options) fabric.Listener {
	t.Helper()
	l, err := tr.Listen(addr, opts)
	check(t, err)
	t.Cleanup(func() { l.Close() })
	return l
}

// NextRequest waits for a request on l.
func NextRequest(t testing.TB, l fabric.Listener) fabric.Request {
	t.Helper()
	timeout := time.AfterFunc(Patience, func() { l.Close() })
	defer timeout.Stop()
	r, err := l.Next()
	check(t, err)
	return r
}

func check(t testing.TB, err error) {
	if err != nil {
		t.Helper()
		t.Fatal(err)
	}
}
