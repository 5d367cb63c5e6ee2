package behaviour

import (
	"bytes"
	"errors"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"testing/iotest"
	"time"
)

func TestBytesAndEnds(t *testing.T) {
	client, server := pair(t)
	if client.LocalAddr().String() != server.RemoteAddr().String() || client.RemoteAddr().String() != server.LocalAddr().String() {
		t.Errorf("the client has %v and %v, the server %v and %v", client.LocalAddr(), client.RemoteAddr(), server.LocalAddr(), server.RemoteAddr())
	}
	go sendPayload(client)
	wantPayload(t, server)

	buffers := net.Buffers{[]byte("one "), []byte("two")}
	if n := must(buffers.WriteTo(server)); n != 7 || len(buffers) != 0 {
		t.Errorf("wrote %d bytes, and left %q", n, buffers)
	}
	check(server.Close())
	if got := must(io.ReadAll(client)); string(got) != "one two" {
		t.Errorf("read %q", got)
	}
}

func wantOpError(t *testing.T, err error, op string, cause error) {
	t.Helper()
	e, ok := err.(*net.OpError)
	if !ok || e.Op != op || !errors.Is(err, cause) || strings.Count(err.Error(), op+" ") != 1 {
		t.Errorf("got %v, want one *net.OpError of %s with %v", err, op, cause)
	}
}

func TestErrors(t *testing.T) {
	client, server := pair(t)
	check(client.SetReadDeadline(time.Now().Add(time.Millisecond)))
	_, err := client.Read(make([]byte, 1))
	wantOpError(t, err, "read", os.ErrDeadlineExceeded)
	if !err.(net.Error).Timeout() {
		t.Errorf("%v is no timeout", err)
	}

	// The error of a copy says which side failed.
	check(client.SetDeadline(time.Now()))
	_, err = client.WriteTo(io.Discard)
	wantOpError(t, errors.Unwrap(err), "read", os.ErrDeadlineExceeded)
	_, err = client.ReadFrom(io.LimitReader(strings.NewReader("x"), 1))
	wantOpError(t, errors.Unwrap(err), "write", os.ErrDeadlineExceeded)
	if _, err = client.ReadFrom(iotest.ErrReader(io.ErrNoProgress)); errors.Unwrap(err) != io.ErrNoProgress {
		t.Errorf("got %v, want the reader's own error", err)
	}

	check(client.SetLinger(0))
	check(client.Close())
	_, err = server.Read(make([]byte, 1))
	wantOpError(t, err, "read", syscall.ECONNRESET)
	_, err = client.Write([]byte("x"))
	wantOpError(t, err, "write", net.ErrClosed)
	wantOpError(t, client.Close(), "close", net.ErrClosed)
	wantOpError(t, client.SetKeepAlive(true), "set", net.ErrClosed)
	_, err = client.File()
	wantOpError(t, err, "file", net.ErrClosed)
	wantOpError(t, rawRead(client), "raw-read", net.ErrClosed)
}

func TestOptions(t *testing.T) {
	c, _ := pair(t)
	check(errors.Join(c.SetNoDelay(false), c.SetKeepAlive(true), c.SetKeepAlivePeriod(time.Minute), c.SetReadBuffer(1<<20), c.SetWriteBuffer(1<<20),
		c.SetKeepAliveConfig(net.KeepAliveConfig{Enable: true, Idle: 7 * time.Second})))
	control(c, func(fd int) {
		if idle := must(syscall.GetsockoptInt(fd, syscall.IPPROTO_TCP, syscall.TCP_KEEPIDLE)); idle != 7 {
			t.Errorf("TCP_KEEPIDLE is %d", idle)
		}
	})
	if must(c.MultipathTCP()) {
		t.Error("it claims to use Multipath TCP")
	}
}

func TestDescriptors(t *testing.T) {
	l := listen(t, "127.0.0.1:0")
	c, _ := connect(t, l, net.Dial)
	raw := must(c.SyscallConn())
	_, connErr := c.File()
	for i, err := range []error{connErr, raw.Write(func(uintptr) bool { return true })} {
		if want == "tcp" && err != nil {
			t.Errorf("call %d: %v", i, err)
		}
		if want != "tcp" && (!errors.Is(err, errors.ErrUnsupported) || !strings.Contains(err.Error(), "over RDMA")) {
			t.Errorf("call %d: got %v, want an error that names RDMA", i, err)
		}
	}
}

// kernelPair returns a connection that uses TCP whatever RDMANET says.
func kernelPair(t *testing.T) (client, server *net.TCPConn) {
	l := kernelListener(t)
	return connect(t, l, func(string, string) (net.Conn, error) {
		dialling, file := kernelSocket()
		defer file.Close()
		check(syscall.Connect(dialling, &syscall.SockaddrInet4{Addr: loopback, Port: l.Addr().(*net.TCPAddr).Port}))
		return net.FileConn(file)
	})
}

// Each of these copies would use splice or sendfile on TCP.
func TestCopies(t *testing.T) {
	type source func(*testing.T) io.Reader
	type sink func(*testing.T) (w io.Writer, finish func(), written io.Reader)
	fromConn := func(pair func(*testing.T) (a, b *net.TCPConn)) source {
		return func(t *testing.T) io.Reader {
			a, b := pair(t)
			go sendPayload(a)
			return b
		}
	}
	toConn := func(pair func(*testing.T) (a, b *net.TCPConn)) sink {
		return func(t *testing.T) (io.Writer, func(), io.Reader) {
			a, b := pair(t)
			return a, func() { check(a.CloseWrite()) }, b
		}
	}
	unixPair := func(t *testing.T) (a, b *net.UnixConn) {
		l := must(net.Listen("unix", ""))
		defer l.Close()
		a, b = must(net.Dial("unix", l.Addr().String())).(*net.UnixConn), must(l.Accept()).(*net.UnixConn)
		t.Cleanup(func() { a.Close(); b.Close() })
		return a, b
	}
	sources := map[string]source{
		"hooked": fromConn(pair),
		"kernel": fromConn(kernelPair),
		"limited": func(t *testing.T) io.Reader {
			return io.LimitReader(fromConn(pair)(t), int64(len(payload)))
		},
		"file": func(t *testing.T) io.Reader {
			name := filepath.Join(t.TempDir(), "in")
			check(os.WriteFile(name, payload, 0o666))
			return must(os.Open(name))
		},
		"unix": func(t *testing.T) io.Reader {
			a, b := unixPair(t)
			go func() { must(a.Write(payload)); check(a.CloseWrite()) }()
			return b
		},
	}
	sinks := map[string]sink{
		"hooked": toConn(pair),
		"kernel": toConn(kernelPair),
		"file": func(t *testing.T) (io.Writer, func(), io.Reader) {
			f := must(os.Create(filepath.Join(t.TempDir(), "out")))
			r, w := io.Pipe()
			return f, func() { must(w.Write(must(os.ReadFile(f.Name())))); w.Close() }, r
		},
		"unix": func(t *testing.T) (io.Writer, func(), io.Reader) {
			a, b := unixPair(t)
			return a, func() { check(a.CloseWrite()) }, b
		},
	}
	for from, source := range sources {
		for to, sink := range sinks {
			t.Run(from+" to "+to, func(t *testing.T) {
				r := source(t)
				w, finish, written := sink(t)
				go func() { must(io.Copy(w, r)); finish() }()
				wantPayload(t, written)
			})
		}
	}
}

func TestDroppedConnectionIsClosed(t *testing.T) {
	l := listen(t, "127.0.0.1:0")
	must(net.Dial("tcp", l.Addr().String()))
	server := must(l.Accept())
	defer server.Close()
	for limit := time.Now().Add(patience); ; runtime.GC() {
		check(server.SetDeadline(time.Now().Add(10 * time.Millisecond)))
		if _, err := server.Read(make([]byte, 1)); err == io.EOF {
			return
		} else if !errors.Is(err, os.ErrDeadlineExceeded) || time.Now().After(limit) {
			t.Fatalf("got %v, want EOF", err)
		}
	}
}

// The child dials while its package is being initialised.
var _ = func() bool {
	if address := os.Getenv("WRITE_AND_EXIT"); address != "" {
		c := must(net.Dial("tcp", address))
		go func() {
			_, err := c.Read(make([]byte, 1))
			os.Stderr.WriteString("the program saw its own exit: " + err.Error())
		}()
		for piece := range bytes.SplitAfterSeq(payload, []byte{0}) {
			must(c.Write(piece))
		}
		os.Exit(3)
	}
	return true
}()

func TestExitWithoutCloseDelivers(t *testing.T) {
	l := listen(t, "127.0.0.1:0")
	child := exec.Command(os.Args[0])
	child.Env = append(child.Environ(), "WRITE_AND_EXIT="+l.Addr().String())
	var stderr bytes.Buffer
	child.Stderr = &stderr
	check(child.Start())
	server := must(l.Accept())
	defer server.Close()
	wantCarrier(t, want, server)
	wantPayload(t, server)
	if child.Wait(); child.ProcessState.ExitCode() != 3 || stderr.Len() > 0 {
		t.Errorf("the child ended with %v and said %q", child.ProcessState, &stderr)
	}
}
