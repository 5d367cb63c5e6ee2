package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rdmanet/rdmanet/rdmanet"
)

// onUnixPairs runs test with a Unix socket on one side of a relay, and each network on the other.
func onUnixPairs(t *testing.T, test func(t *testing.T, front, back network)) {
	t.Run("both", func(t *testing.T) { test(t, unixSocket, unixSocket) })
	t.Run("front", func(t *testing.T) { onAll(t, func(t *testing.T, n network) { test(t, unixSocket, n) }) })
	t.Run("back", func(t *testing.T) { onAll(t, func(t *testing.T, n network) { test(t, n, unixSocket) }) })
}

// unixRelay returns a relay from path to s, which has not started.
func unixRelay(t *testing.T, path string, s *server) *process {
	return rdmacat(t, "-vl", "unix://"+path, "--forward", s.url)
}

func wantRelayed(t *testing.T, url string, s *server) {
	t.Helper()
	say(t, connect(t, url), "hello")
	hear(t, s.accept(), "hello")
}

func TestForwardUnix(t *testing.T) {
	onUnixPairs(t, func(t *testing.T, front, back network) {
		s := newServer(t, back)
		url := rdmacat(t, "-vl", front.freeAddress(t), "--forward", s.url).listening()
		text := noise(1, 1<<20)
		sendAll := func(from, to conn) {
			sent := make(chan error, 1)
			go func() {
				_, err := io.WriteString(from, text)
				sent <- errors.Join(err, from.CloseWrite())
			}()
			hear(t, to, text)
			hearEOF(t, to)
			must(t, <-sent)
		}
		client, server := connect(t, url), s.accept()
		sendAll(client, server)
		sendAll(server, client)

		client, server = connect(t, url), s.accept()
		sendAll(server, client)
		sendAll(client, server)
	})
}

func TestRelayLetsGoOfAUnixEnd(t *testing.T) {
	onUnixPairs(t, func(t *testing.T, front, back network) {
		r := newRelay(t, front, back)
		leaving, staying := r.client, r.service
		if front != unixSocket {
			leaving, staying = staying, leaving
		}
		say(t, leaving, "last words")
		must(t, leaving.Close())
		r.endsQuietly() // although the other end has neither read nor closed
		hear(t, staying, "last words")
		hearEOF(t, staying)
	})
}

func TestRelayConfirmsNothingThatAUnixEndLeftUnread(t *testing.T) {
	on(t, confirming(), func(t *testing.T, n network) {
		r := newRelay(t, n, unixSocket)
		must(t, r.service.CloseWrite())
		hearEOF(t, r.client)
		say(t, r.client, "read, unread")
		hear(t, r.service, "read")
		must(t, r.service.Close())
		r.endsQuietly()
		if err := r.client.(*rdmanet.Conn).Shutdown(t.Context()); !errors.Is(err, syscall.ECONNRESET) {
			t.Errorf("Shutdown gave %v, want a reset", err)
		}
	})
}

func TestUnixEndIsClosedAfterAReset(t *testing.T) {
	onAll(t, func(t *testing.T, n network) {
		r := newRelay(t, unixSocket, n)
		say(t, r.service, "part")
		hear(t, r.client, "part")
		resetConn(t, r.service)
		hearEOF(t, r.client)
		if err := <-r.ended; !errors.Is(err, syscall.ECONNRESET) {
			t.Errorf("the relay ended with %v, want a reset", err)
		}
	})
}

func TestForwardToAMissingSocketResets(t *testing.T) {
	relay := rdmacat(t, "-l", soft.anyPort(), "--forward", unixSocket.freeAddress(t))
	hearResetFrom(t, relay.listening())
	relay.errOut.await(t, "no such file")
}

func TestSocketFileIsRemovedAtExit(t *testing.T) {
	s := newServer(t, tcp)
	for _, stop := range []os.Signal{syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP} {
		path := socketPath(t)
		relay := unixRelay(t, path, s)
		wantRelayed(t, relay.listening(), s)
		must(t, relay.Process.Signal(stop))
		relay.exits(0)
		if _, err := os.Lstat(path); !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("after %v, looking for the file gave %v", stop, err)
		}
	}
}

func TestStaleSocketFileIsReplaced(t *testing.T) {
	path, s := socketPath(t), newServer(t, tcp)
	killed := unixRelay(t, path, s)
	killed.listening()
	must(t, killed.Process.Kill())
	<-killed.exited
	_, err := os.Lstat(path)
	must(t, err)
	wantRelayed(t, unixRelay(t, path, s).listening(), s)
}

// bindSocket makes a socket of that kind at path, which does not listen.
func bindSocket(t *testing.T, kind int, path string) (fd int) {
	fd, err := unix.Socket(unix.AF_UNIX, kind|unix.SOCK_CLOEXEC, 0)
	must(t, err)
	t.Cleanup(func() { unix.Close(fd) })
	must(t, unix.Bind(fd, &unix.SockaddrUnix{Name: path}))
	return fd
}

func TestOtherFilesAreLeftAlone(t *testing.T) {
	s := newServer(t, tcp)
	for name, test := range map[string]struct {
		create func(path string)
		says   string
	}{
		"file":      {func(path string) { must(t, os.WriteFile(path, nil, 0o600)) }, "not a socket"},
		"folder":    {func(path string) { must(t, os.Mkdir(path, 0o700)) }, "not a socket"},
		"link":      {func(path string) { must(t, os.Symlink("nowhere", path)) }, "not a socket"},
		"bound":     {func(path string) { bindSocket(t, unix.SOCK_STREAM, path) }, "already in use"},
		"datagrams": {func(path string) { bindSocket(t, unix.SOCK_DGRAM, path) }, "already in use"},
	} {
		path := socketPath(t)
		test.create(path)
		before, err := os.Lstat(path)
		must(t, err)
		unixRelay(t, path, s).start().exits(exitFailure, path, test.says)
		if after, err := os.Lstat(path); err != nil || !os.SameFile(before, after) {
			t.Errorf("%s: it was removed or replaced: %v", name, err)
		}
	}
}

func TestRelayLeavesAnotherRelaysSocket(t *testing.T) {
	path, s := socketPath(t), newServer(t, tcp)
	first := unixRelay(t, path, s)
	url := first.listening()
	unixRelay(t, path, s).start().exits(exitFailure, "already in use")
	wantRelayed(t, url, s) // so the second relay's probe was not relayed

	must(t, os.Remove(path))
	unixRelay(t, path, s).listening()
	must(t, first.Process.Signal(syscall.SIGTERM))
	first.exits(0)
	wantRelayed(t, url, s)
}

func TestAbstractSocketTouchesNoFile(t *testing.T) {
	name, s := fmt.Sprintf("@rdmacat-test-%d", os.Getpid()), newServer(t, tcp)
	t.Chdir(t.TempDir())
	must(t, os.WriteFile(name, nil, 0o600))
	relay := unixRelay(t, name, s)
	wantRelayed(t, relay.listening(), s)
	must(t, relay.Process.Signal(syscall.SIGTERM))
	relay.exits(0)
	_, err := os.Lstat(name)
	must(t, err)
}

func TestDialWaitsForRoomInAUnixBacklog(t *testing.T) {
	path := socketPath(t)
	fd := bindSocket(t, unix.SOCK_STREAM, path)
	must(t, unix.Listen(fd, 0))
	connect(t, "unix://"+path)
	if _, err := net.Dial("unix", path); !errors.Is(err, syscall.EAGAIN) {
		t.Fatalf("a plain dial gave %v, so the backlog is not full", err)
	}
	if _, err := dialUnix(t.Context(), path, 20*time.Millisecond); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("a dial with a timeout gave %v", err)
	}
	time.AfterFunc(20*time.Millisecond, func() { _ = unix.Listen(fd, 8) }) // or else the dial fails
	connect(t, "unix://"+path)
}
