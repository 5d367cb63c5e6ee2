package rdmanet_test

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/rdmanet/rdmanet/internal/os/winsock"
	"github.com/rdmanet/rdmanet/internal/transport/sim"
	"github.com/rdmanet/rdmanet/rdmanet"
)

// rdmaAddr is the IP address of a local RDMA device. If it is set, the suite
// runs on that device in place of the transports that need none.
var rdmaAddr = os.Getenv("RDMANET_TEST_ADDR")

// rdmaNetwork is the network that the suite uses on a device. On "verbs", rdmaAddr is
// where the two ends meet, and may be any address of this host but a loopback one.
var rdmaNetwork = cmp.Or(os.Getenv("RDMANET_TEST_NETWORK"), "rdma")

// onRDMACM says that the suite runs on a device, through rdma_cm.
var onRDMACM = rdmaAddr != "" && rdmaNetwork == "rdma"

// patience bounds every wait. It is for a hang, not for speed.
const patience = time.Minute

// A transport is something that the suite runs on.
type transport struct {
	network, host string
}

var (
	tcp  = transport{"tcp", "127.0.0.1"}
	soft = transport{"soft", "127.0.0.1"}
	simT = transport{"sim", sim.Host.String()}
	rdma = transport{rdmaNetwork, rdmaAddr}
)

func TestMain(m *testing.M) {
	if role := os.Getenv(roleVariable); role != "" {
		os.Exit(playRole(role, os.Args[1:]))
	}
	network := sim.New(sim.Config{MaxInline: 48, ReadsNeedRemoteWrite: true})
	rdmanet.SetTransport("sim", network)
	status := m.Run()
	for _, err := range network.Violations() {
		fmt.Println("FAIL:", err)
		status = 1
	}
	os.Exit(status)
}

func runOn(t *testing.T, test func(*testing.T, transport), transports ...transport) {
	for _, tr := range transports {
		t.Run(tr.network, func(t *testing.T) { test(t, tr) })
	}
}

// ours are the transports that run the engine.
func ours() []transport {
	if rdmaAddr != "" {
		return []transport{rdma}
	}
	return []transport{simT, soft}
}

// onOurs runs a test of something that TCP does otherwise, or not at all.
func onOurs(t *testing.T, test func(*testing.T, transport)) { runOn(t, test, ours()...) }

// likeTCP runs a test on TCP too, which shows that it asks for TCP's behaviour.
func likeTCP(t *testing.T, test func(*testing.T, transport)) {
	runOn(t, test, append(ours(), tcp)...)
}

// likeUnixTCP is likeTCP for a behaviour that the TCP of Windows does not share.
func likeUnixTCP(t *testing.T, test func(*testing.T, transport)) {
	if runtime.GOOS == "windows" {
		onOurs(t, test)
	} else {
		likeTCP(t, test)
	}
}

// betweenProcesses runs a test on the transport that another process can reach.
func betweenProcesses(t *testing.T, test func(*testing.T, transport)) {
	all := ours()
	runOn(t, test, all[len(all)-1])
}

func (tr transport) listen(t testing.TB, lc rdmanet.ListenConfig) net.Listener {
	t.Helper()
	return listen(t, lc, tr.network, net.JoinHostPort(tr.host, "0"))
}

func listen(t testing.TB, lc rdmanet.ListenConfig, network, address string) net.Listener {
	t.Helper()
	ln, err := lc.Listen(t.Context(), network, address)
	must(t, err)
	t.Cleanup(func() { _ = ln.Close() })
	return ln
}

// keep closes c when the test ends, and keeps it from blocking for ever.
func keep(t testing.TB, c net.Conn, err error) net.Conn {
	t.Helper()
	must(t, err)
	must(t, c.SetDeadline(time.Now().Add(patience)))
	t.Cleanup(func() { _ = c.Close() })
	return c
}

func dial(t testing.TB, d rdmanet.Dialer, network, address string) net.Conn {
	t.Helper()
	d.Timeout = patience
	c, err := d.Dial(network, address)
	return keep(t, c, err)
}

func accept(t testing.TB, ln net.Listener) net.Conn {
	t.Helper()
	defer time.AfterFunc(patience, func() { _ = ln.Close() }).Stop()
	c, err := ln.Accept()
	return keep(t, c, err)
}

// pairWith returns the dialer's and the acceptor's end of a new connection.
func (tr transport) pairWith(t testing.TB, cfg rdmanet.Config) (client, server net.Conn) {
	t.Helper()
	ln := tr.listen(t, rdmanet.ListenConfig{Config: cfg})
	defer ln.Close()
	return dial(t, rdmanet.Dialer{Config: cfg}, tr.network, ln.Addr().String()), accept(t, ln)
}

func (tr transport) pair(t testing.TB) (client, server net.Conn) {
	t.Helper()
	return tr.pairWith(t, rdmanet.Config{})
}

// halfCloser is what *rdmanet.Conn and *net.TCPConn both have.
type halfCloser interface {
	CloseWrite() error
	CloseRead() error
	SetLinger(int) error
}

// must and write call Helper only on failure. It walks the stack, which in a
// loop of small writes costs far more than they do.
func must(t testing.TB, err error) {
	if err != nil {
		t.Helper()
		t.Fatal(err)
	}
}

// matches is errors.Is, but lets package net's own errors have Winsock's numbers.
func matches(err, want error) bool {
	if op := (*net.OpError)(nil); errors.As(err, &op) && strings.HasPrefix(op.Net, "tcp") {
		return winsock.Is(err, want)
	}
	return errors.Is(err, want)
}

func wantErr(t testing.TB, err, want error) {
	t.Helper()
	if !matches(err, want) {
		t.Fatalf("error is %v, want %v", err, want)
	}
}

// wantOpError checks that err itself is a *net.OpError for op that matches one of the causes.
func wantOpError(t testing.TB, err error, op string, causes ...error) {
	t.Helper()
	opErr, ok := err.(*net.OpError) //nolint:errorlint // programs assert the type directly
	if !ok || opErr.Op != op {
		t.Fatalf("error is %#v (%v), want a *net.OpError for %q", err, err, op)
	}
	for _, cause := range causes {
		if matches(err, cause) {
			return
		}
	}
	t.Fatalf("error is %v, want one of %v", err, causes)
}

// pattern returns the first n bytes of a fixed stream that does not repeat.
func pattern(n int) []byte {
	p := make([]byte, n)
	_, _ = patternReader().Read(p)
	return p
}

func patternReader() io.Reader { return rand.NewChaCha8([32]byte{}) }

func write(t testing.TB, c net.Conn, p []byte) {
	if _, err := c.Write(p); err != nil {
		t.Helper()
		t.Fatal(err)
	}
}

// expect reads len(want) bytes, which must be want.
func expect(t testing.TB, c io.Reader, want []byte) {
	t.Helper()
	got := make([]byte, len(want))
	_, err := io.ReadFull(c, got)
	must(t, err)
	if !bytes.Equal(got, want) {
		t.Fatalf("the %d bytes read are not those written", len(want))
	}
}

func expectEOF(t testing.TB, c io.Reader) {
	t.Helper()
	if n, err := c.Read(make([]byte, 1)); n != 0 || err != io.EOF {
		t.Fatalf("Read = %d, %v; want 0 and a bare EOF", n, err)
	}
}

// exchange checks that each end can send the other a few bytes.
func exchange(t testing.TB, a, b net.Conn) {
	t.Helper()
	write(t, a, []byte("ping"))
	expect(t, b, []byte("ping"))
	write(t, b, []byte("pong"))
	expect(t, a, []byte("pong"))
}

// start runs f in the background, and returns a function that waits for it.
func start(t testing.TB, f func() error) (wait func() error) {
	done := make(chan error, 1)
	go func() { done <- f() }()
	return func() error {
		t.Helper()
		select {
		case err := <-done:
			return err
		case <-time.After(patience):
			t.Fatal("a call did not return")
			return nil
		}
	}
}

func startWrite(t testing.TB, c net.Conn, p []byte) (wait func() error) {
	return start(t, func() error { _, err := c.Write(p); return err })
}

func startRead(t testing.TB, c net.Conn) (wait func() error) {
	return start(t, func() error { _, err := c.Read(make([]byte, 1)); return err })
}

// eventually waits until check returns nil.
func eventually(t testing.TB, check func() error) {
	t.Helper()
	for deadline := time.Now().Add(patience); ; time.Sleep(10 * time.Millisecond) {
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatal(err)
		}
	}
}

// letBlock gives a call just started the time to block. The test must hold
// whether or not it has.
func letBlock() { time.Sleep(20 * time.Millisecond) }

func testContext(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	return ctx
}
