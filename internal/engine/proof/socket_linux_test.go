package proof

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"syscall"
	"testing"
	"time"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// connect returns the two ends of a proof's connection.
func connect(t *testing.T) (client, server *net.TCPConn) {
	anyPort := netip.MustParseAddrPort("127.0.0.1:0")
	ln, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(anyPort))
	must(t, err)
	defer ln.Close()
	var announced uint16
	client, err = Connect(t.Context(), anyPort, ln.Addr().(*net.TCPAddr).AddrPort(), func(port uint16) error {
		announced = port
		return nil
	})
	must(t, err)
	server, err = ln.AcceptTCP()
	must(t, err)
	t.Cleanup(func() { _, _ = client.Close(), server.Close() })
	if got := server.RemoteAddr().(*net.TCPAddr).Port; got != int(announced) {
		t.Fatalf("the connection comes from port %d, and %d was announced", got, announced)
	}
	return client, server
}

func TestPeekWaitsForTheWholeSecret(t *testing.T) {
	client, server := connect(t)
	want := NewSecret()
	go func() {
		for _, b := range want.Marshal() {
			_, _ = client.Write([]byte{b}) // Peek shows a failure
			time.Sleep(time.Millisecond)
		}
	}()
	if got, err := Peek(t.Context(), server); got != want || err != nil {
		t.Errorf("Peek = %x, %v; want %x", got, err, want)
	}
}

func TestPeekLeavesAnyOtherConnectionUntouched(t *testing.T) {
	for first, want := range map[string]error{
		"G":                             ErrNoSecret,
		"GET / HTTP/1.1\r\nHost: a\r\n": ErrNoSecret,
		"":                              context.DeadlineExceeded,
		prefix + "short":                context.DeadlineExceeded,
	} {
		client, server := connect(t)
		_, err := io.WriteString(client, first)
		must(t, err)
		ctx := t.Context()
		if errors.Is(want, context.DeadlineExceeded) {
			var cancel func()
			ctx, cancel = context.WithTimeout(ctx, 10*time.Millisecond)
			t.Cleanup(cancel)
		}
		if _, err := Peek(ctx, server); !errors.Is(err, want) {
			t.Errorf("behind %q the error is %v, want %v", first, err, want)
		}
		must(t, client.CloseWrite())
		if got, err := io.ReadAll(server); !bytes.Equal(got, []byte(first)) || err != nil {
			t.Errorf("the program reads %q and %v, want %q", got, err, first)
		}
	}
}

func TestPeekTellsAnAbandonedProofFromASilentClient(t *testing.T) {
	client, server := connect(t)
	must(t, client.Close())
	if _, err := Peek(t.Context(), server); !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("an abandoned proof gives %v", err)
	}

	client, server = connect(t)
	spare := NewSpare(t.Context())
	stopped := false
	spare.Begin(func() {
		stopped = true
		spare.Leave(client)
	})
	must(t, spare.Take().Close())
	if _, err := Peek(t.Context(), server); !errors.Is(err, ErrNoSecret) || !stopped || spare.Begin(func() {}) {
		t.Errorf("a connection that the dial has taken gives %v, and that its proof has stopped is %v", err, stopped)
	}
}

func TestHeldConnectionEndsWithAReset(t *testing.T) {
	for want, released := range map[error]bool{syscall.ECONNRESET: false, io.EOF: true} {
		client, server := connect(t)
		if release := Hold(server); released {
			release()
		}
		must(t, server.Close()) // as the end of the process would
		if _, err := client.Read(make([]byte, 1)); !errors.Is(err, want) {
			t.Errorf("got %v, want %v", err, want)
		}
	}
}
