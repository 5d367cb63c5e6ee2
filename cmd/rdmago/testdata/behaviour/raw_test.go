package behaviour

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"sync"
	"syscall"
	"testing"
	"time"
)

// Pools look at a connection through either method of a RawConn.
var rawCalls = map[string]func(syscall.RawConn, func(fd int)) error{
	"Read": func(raw syscall.RawConn, f func(int)) error {
		return raw.Read(func(fd uintptr) bool { f(int(fd)); return true })
	},
	"Control": func(raw syscall.RawConn, f func(int)) error { return raw.Control(func(fd uintptr) { f(int(fd)) }) },
}

// peek says what a pool's check finds.
func peek(fd int) string {
	var b [1]byte
	switch n, _, err := syscall.Recvfrom(fd, b[:], syscall.MSG_PEEK|syscall.MSG_DONTWAIT); {
	case err != nil:
		return err.Error()
	case n == 0:
		return "EOF"
	}
	return string(b[:])
}

func TestRawChecks(t *testing.T) {
	for name, call := range rawCalls {
		t.Run(name, func(t *testing.T) {
			quiet := syscall.EAGAIN.Error()
			finds := func(c *net.TCPConn, want string) {
				t.Helper()
				got := ""
				for limit := time.Now().Add(patience); got == "" || got == quiet && want != quiet && time.Now().Before(limit); {
					check(call(must(c.SyscallConn()), func(fd int) { got = peek(fd) }))
				}
				if got != want {
					t.Fatalf("the check found %q, want %q", got, want)
				}
			}
			client, server := pair(t)
			finds(client, quiet)
			must(server.Write([]byte("ab")))
			check(server.CloseWrite())
			finds(client, "a")
			must(client.Read(make([]byte, 1)))
			finds(client, "b")
			must(client.Read(make([]byte, 1)))
			finds(client, "EOF")
			finds(client, "EOF")

			finds(server, quiet)
			client, server = pair(t)
			check(client.SetLinger(0))
			check(client.Close())
			finds(server, syscall.ECONNRESET.Error())
		})
	}
}

func TestRawAndPlainReadsShareTheStream(t *testing.T) {
	client, server := pair(t)
	go sendPayload(server)
	raw, random := must(client.SyscallConn()), rand.New(rand.NewPCG(1, 2))
	var got []byte
	for n, err := 1, error(nil); n != 0; {
		buf := make([]byte, 1+random.IntN(1<<random.IntN(17)))
		switch random.IntN(4) {
		case 0:
			if n, err = client.Read(buf); err == io.EOF {
				err = nil
			}
		case 1:
			control(client, func(fd int) { n, err = syscall.Read(fd, buf) })
			if err == syscall.EAGAIN {
				continue
			}
		case 2:
			check(raw.Read(func(fd uintptr) bool { return peek(int(fd)) != syscall.EAGAIN.Error() }))
			continue
		default:
			check(raw.Read(func(fd uintptr) bool {
				n, err = syscall.Read(int(fd), buf)
				return err != syscall.EAGAIN
			}))
		}
		got = append(got, buf[:must(n, err)]...)
	}
	wantPayload(t, bytes.NewReader(got))
}

func TestARawReadThatWantsMoreGetsIt(t *testing.T) {
	client, server := pair(t)
	go sendPayload(server)
	var got []byte
	buf := make([]byte, 5000)
	check(must(client.SyscallConn()).Read(func(fd uintptr) bool {
		for {
			n, err := syscall.Read(int(fd), buf)
			if err == syscall.EAGAIN || must(n, err) == 0 {
				return err == nil
			}
			got = append(got, buf[:n]...)
		}
	}))
	wantPayload(t, bytes.NewReader(got))
}

func TestARawReadThatWaitsIsInterrupted(t *testing.T) {
	client, _ := pair(t)
	wait := func() error { return must(client.SyscallConn()).Read(func(uintptr) bool { return false }) }
	check(client.SetReadDeadline(time.Now().Add(time.Millisecond)))
	wantOpError(t, wait(), "raw-read", os.ErrDeadlineExceeded)
	check(client.SetReadDeadline(time.Time{}))
	time.AfterFunc(time.Millisecond, func() { client.Close() })
	wantOpError(t, wait(), "raw-read", net.ErrClosed)
}

func TestWhatIsWrittenToTheDescriptorArrives(t *testing.T) {
	for name, call := range rawCalls {
		client, server := pair(t)
		must(client.Write([]byte("one ")))
		check(call(must(client.SyscallConn()), func(fd int) { must(syscall.Write(fd, []byte("two "))) }))
		must(client.Write([]byte("three")))
		check(call(must(client.SyscallConn()), func(fd int) { check(syscall.Shutdown(fd, syscall.SHUT_WR)) }))
		if got := must(io.ReadAll(server)); string(got) != "one two three" {
			t.Errorf("through %s, the peer got %q", name, got)
		}
	}
}

func TestCorkedBytesArrive(t *testing.T) {
	client, server := pair(t)
	control(client, func(fd int) {
		check(syscall.SetsockoptInt(fd, syscall.IPPROTO_TCP, syscall.TCP_CORK, 1))
		must(syscall.Write(fd, []byte("corked")))
	})
	check(client.Close())
	if got := must(io.ReadAll(server)); string(got) != "corked" {
		t.Errorf("the peer got %q", got)
	}
}

func TestConcurrentChecksAreAllRight(t *testing.T) {
	client, _ := pair(t)
	var checks sync.WaitGroup
	for range 4 {
		checks.Go(func() {
			for range 50 {
				control(client, func(fd int) {
					if got := peek(fd); got != syscall.EAGAIN.Error() {
						t.Errorf("the check found %q", got)
					}
				})
			}
		})
	}
	checks.Wait()
}

func TestADuplicateOfTheDescriptorCannotLoseBytes(t *testing.T) {
	client, _ := pair(t)
	var duplicate int
	control(client, func(fd int) { duplicate = must(syscall.Dup(fd)) })
	defer syscall.Close(duplicate)
	_, err := syscall.SendmsgN(duplicate, []byte("x"), nil, nil, syscall.MSG_NOSIGNAL)
	if wantErr := map[bool]error{false: syscall.EPIPE}[want == "tcp"]; !errors.Is(err, wantErr) {
		t.Errorf("a write got %v, want %v", err, wantErr)
	}
}

func TestRawCallsLeaveNoDescriptor(t *testing.T) {
	l := listen(t, "127.0.0.1:0")
	use := func() int {
		client, server := connect(t, l, net.Dial)
		for _, call := range rawCalls {
			check(call(must(client.SyscallConn()), func(int) {}))
		}
		check(errors.Join(client.Close(), server.Close()))
		return len(must(os.ReadDir("/proc/self/fd")))
	}
	const rounds = 100
	before := use()
	for range rounds {
		use()
	}
	if after := use(); after >= before+rounds/2 { // trunks come and go meanwhile
		t.Errorf("%d descriptors have become %d", before, after)
	}
}
