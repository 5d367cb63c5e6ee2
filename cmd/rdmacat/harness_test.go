package main

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/rdmanet/rdmanet/internal/os/winsock"
	"github.com/rdmanet/rdmanet/rdmanet"
)

// patience bounds every wait. It is long because the lab is slow.
const patience = 2 * time.Minute

// TestMain lets the test binary stand in for rdmacat, so that a lab guest need not compile.
func TestMain(m *testing.M) {
	if os.Getenv("RDMACAT_TEST_MAIN") != "" {
		main()
		return
	}
	catchIgnoredSignals()
	os.Exit(m.Run())
}

// catchIgnoredSignals makes sure that the rdmacats of the tests receive the signals that
// they are sent, even if the tests run under nohup or as a background job of a script.
// A child process inherits a signal that is ignored, but not one that is caught.
func catchIgnoredSignals() {
	for _, s := range []os.Signal{os.Interrupt, syscall.SIGHUP} {
		if signal.Ignored(s) {
			signal.Notify(make(chan os.Signal, 1), s)
		}
	}
}

// A network is a scheme with a local address on which it works.
type network struct{ name, host string }

var (
	tcp  = network{"tcp", "127.0.0.1"}
	soft = network{"soft", "127.0.0.1"}

	unixSocket = network{name: "unix"}
)

func (n network) anyPort() string { return n.name + "://" + net.JoinHostPort(n.host, "0") }

// freeAddress is anyPort, or for a Unix socket a path at which nothing is yet.
func (n network) freeAddress(t *testing.T) string {
	if n == unixSocket {
		return "unix://" + socketPath(t)
	}
	return n.anyPort()
}

// socketPath returns a path in a new folder. That of t.TempDir may be too long for a socket.
func socketPath(t *testing.T) string {
	dir, err := os.MkdirTemp("", "rdmacat")
	must(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	return filepath.Join(dir, "socket")
}

// confirming lists the networks on which a peer confirms what it has read.
func confirming() []network {
	if host := os.Getenv("RDMANET_TEST_ADDR"); host != "" {
		return []network{soft, {cmp.Or(os.Getenv("RDMANET_TEST_NETWORK"), "rdma"), host}}
	}
	return []network{soft}
}

func on(t *testing.T, networks []network, test func(*testing.T, network)) {
	for _, n := range networks {
		t.Run(n.name, func(t *testing.T) { test(t, n) })
	}
}

func onAll(t *testing.T, test func(*testing.T, network)) { on(t, append(confirming(), tcp), test) }

// An output collects what a process prints.
type output struct {
	mu  sync.Mutex // guards buf
	buf bytes.Buffer
}

func (o *output) Write(b []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.buf.Write(b)
}

func (o *output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.buf.String()
}

// await returns the first match of pattern, and its groups, once there is one.
func (o *output) await(t *testing.T, pattern string) []string {
	t.Helper()
	re := regexp.MustCompile(pattern)
	for start := time.Now(); time.Since(start) < patience; time.Sleep(5 * time.Millisecond) {
		if match := re.FindStringSubmatch(o.String()); match != nil {
			return match
		}
	}
	t.Fatalf("no %q in %q", pattern, o)
	return nil
}

// A process is an rdmacat. Until it starts, a test may replace its standard files.
type process struct {
	*exec.Cmd
	t           *testing.T
	out, errOut output
	exited      chan struct{}
}

func rdmacat(t *testing.T, args ...string) *process {
	self, err := os.Executable()
	must(t, err)
	p := &process{Cmd: exec.Command(self, args...), t: t, exited: make(chan struct{})}
	p.Env = append(os.Environ(), "RDMACAT_TEST_MAIN=1", "GORACE=atexit_sleep_ms=0")
	p.Stdout, p.Stderr = &p.out, &p.errOut
	return p
}

func (p *process) reading(text string) *process {
	p.Stdin = strings.NewReader(text)
	return p
}

// openStdin gives p a pipe for its stdin, which ends when the result is closed.
func (p *process) openStdin() io.WriteCloser {
	w, err := p.StdinPipe()
	must(p.t, err)
	return w
}

func (p *process) start() *process {
	p.t.Helper()
	must(p.t, p.Start())
	go func() {
		defer close(p.exited)
		_ = p.Wait() // exits reads the status
	}()
	p.t.Cleanup(func() {
		_ = p.Process.Kill() // most have exited
		<-p.exited
	})
	return p
}

// listening starts p, and returns the dial string that it prints.
func (p *process) listening() string {
	p.t.Helper()
	match := p.start().errOut.await(p.t, `listening on (\S+)\n|rdmacat: listen .*\n`)
	if match[1] == "" {
		p.t.Fatal(match[0])
	}
	return match[1]
}

// exits waits for p to end with that status, having said those things on stderr.
func (p *process) exits(status int, says ...string) *process {
	p.t.Helper()
	select {
	case <-p.exited:
	case <-time.After(patience):
		p.t.Fatalf("rdmacat %q still runs; stderr:\n%s", p.Args[1:], &p.errOut)
	}
	if got := p.ProcessState.ExitCode(); got != status {
		p.t.Errorf("rdmacat %q exited with %d, want %d; stderr:\n%s", p.Args[1:], got, status, &p.errOut)
	}
	for _, s := range says {
		if !strings.Contains(p.errOut.String(), s) {
			p.t.Errorf("rdmacat %q did not say %q:\n%s", p.Args[1:], s, &p.errOut)
		}
	}
	return p
}

func (p *process) printed(want string) {
	p.t.Helper()
	if got := p.out.String(); got != want {
		p.t.Errorf("rdmacat %q printed %d bytes, %.40q; want %d, %.40q", p.Args[1:], len(got), got, len(want), want)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func noise(seed byte, size int) string {
	b := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(b) // never fails
	return string(b)
}

// A server is a listener in the test's own process.
type server struct {
	net.Listener
	t   *testing.T
	url string
}

func newServer(t *testing.T, n network) *server {
	var l net.Listener
	var err error
	if n == unixSocket {
		l, err = listenUnix(socketPath(t))
	} else {
		l, err = rdmanet.Listen("tcp", n.anyPort())
	}
	must(t, err)
	watchdog := time.AfterFunc(patience, func() { l.Close() })
	t.Cleanup(func() {
		watchdog.Stop()
		l.Close()
	})
	return &server{l, t, n.name + "://" + l.Addr().String()}
}

func (s *server) accept() conn {
	s.t.Helper()
	c, err := s.Accept()
	return adopt(s.t, c, err)
}

func connect(t *testing.T, url string) conn {
	t.Helper()
	if path, ok := cutUnixScheme(url); ok {
		c, err := dialUnix(t.Context(), path, patience)
		return adopt(t, c, err)
	}
	c, err := rdmanet.DialTimeout("tcp", url, patience)
	return adopt(t, c, err)
}

func adopt(t *testing.T, c net.Conn, err error) conn {
	t.Helper()
	must(t, err)
	t.Cleanup(func() { c.Close() })
	must(t, c.SetDeadline(time.Now().Add(patience)))
	return c.(conn)
}

func say(t *testing.T, w io.Writer, text string) {
	t.Helper()
	_, err := io.WriteString(w, text)
	must(t, err)
}

func hear(t *testing.T, r io.Reader, want string) {
	t.Helper()
	got := make([]byte, len(want))
	if _, err := io.ReadFull(r, got); err != nil || string(got) != want {
		t.Fatalf("read %.40q, %v; want %.40q", got, err, want)
	}
}

func hearEOF(t *testing.T, r io.Reader) {
	t.Helper()
	if got, err := io.ReadAll(r); err != nil || len(got) > 0 {
		t.Fatalf("read %.40q, %v; want EOF", got, err)
	}
}

func hearReset(t *testing.T, r io.Reader) {
	t.Helper()
	if _, err := io.ReadAll(r); err == nil || errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("reading to the end gave %v; want a reset", err)
	}
}

func resetConn(t *testing.T, c conn) {
	t.Helper()
	must(t, c.SetLinger(0))
	must(t, c.Close())
}

// hearResetFrom connects to a listener that resets at once, which the dial may already see.
func hearResetFrom(t *testing.T, url string) {
	t.Helper()
	if c, err := rdmanet.DialTimeout("tcp", url, patience); !winsock.Is(err, syscall.ECONNRESET) {
		hearReset(t, adopt(t, c, err))
	}
}
