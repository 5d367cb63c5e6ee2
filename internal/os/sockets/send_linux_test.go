package sockets

import (
	"errors"
	"io"
	"net"
	"runtime"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func pair(t *testing.T) [2]int {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _, _ = unix.Close(fds[0]), unix.Close(fds[1]) })
	return fds
}

func TestSendJoinsThePiecesWithoutAllocating(t *testing.T) {
	fds, pieces, got := pair(t), [][]byte{[]byte("one "), nil, []byte("two "), []byte("three")}, make([]byte, 100)
	allocations := testing.AllocsPerRun(10, func() {
		sent, sendErr := Send(fds[0], pieces, false)
		n, err := unix.Read(fds[1], got)
		if sendErr != nil || err != nil || sent != n || string(got[:n]) != "one two three" {
			t.Fatalf("sent %d bytes (%v), and read %q (%v)", sent, sendErr, got[:max(n, 0)], err)
		}
	})
	if allocations != 0 {
		t.Errorf("%v allocations", allocations)
	}
}

func TestSendRaisesNoSIGPIPE(t *testing.T) {
	runtime.LockOSThread() // for good, so that the thread ends with its mask and its pending signals
	fds, sigpipe := pair(t), unix.Sigset_t{}
	sigpipe.Val[0] = 1 << (unix.SIGPIPE - 1)
	signals, err := unix.Signalfd(-1, &sigpipe, unix.SFD_NONBLOCK|unix.SFD_CLOEXEC)
	if err = errors.Join(err, unix.PthreadSigmask(unix.SIG_BLOCK, &sigpipe, nil), unix.Shutdown(fds[1], unix.SHUT_RD)); err != nil {
		t.Fatal(err)
	}
	defer unix.Close(signals)

	_, sendErr := Send(fds[0], [][]byte{{1}}, false)
	_, signalErr := unix.Read(signals, make([]byte, 128))
	if !errors.Is(sendErr, unix.EPIPE) || !errors.Is(signalErr, unix.EAGAIN) {
		t.Errorf("Send gave %v, want EPIPE; taking a pending SIGPIPE gave %v, want EAGAIN", sendErr, signalErr)
	}
}

func TestSendWatchWaitsForTransmission(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	l, err := net.Listen("tcp", "127.0.0.1:0")
	must(err)
	defer l.Close()
	writer, err := net.Dial("tcp", l.Addr().String())
	must(err)
	defer writer.Close()
	reader, err := l.Accept()
	must(err)
	defer reader.Close()
	raw, err := writer.(*net.TCPConn).SyscallConn()
	must(errors.Join(err, writer.SetDeadline(time.Now().Add(time.Minute))))

	// The first step fills both kernels' buffers, and then lets the reader start.
	var watch SendWatch
	steps := 0
	must(raw.Write(func(fd uintptr) bool {
		if steps++; steps > 1 {
			return watch.AllSent(int(fd))
		}
		for pieces := [][]byte{make([]byte, 1<<20)}; err == nil; {
			_, err = Send(int(fd), pieces, false)
		}
		if sent := watch.AllSent(int(fd)); sent || !errors.Is(err, unix.EAGAIN) {
			t.Errorf("AllSent is %v, and Send has given %v; want false and EAGAIN", sent, err)
		}
		go func() { _, _ = io.Copy(io.Discard, reader) }() // until the test ends
		return false
	}))
	must(raw.Control(func(fd uintptr) {
		unsent, err := unix.IoctlGetInt(int(fd), unix.SIOCOUTQNSD)
		if unsent != 0 || err != nil {
			t.Errorf("%d bytes are unsent: %v", unsent, err)
		}
	}))
}
