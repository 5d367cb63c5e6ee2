package rdmanet_test

import (
	"bytes"
	"errors"
	"io"
	"os"
	"os/exec"
	"slices"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rdmanet/rdmanet/rdmanet"
)

// A suddenEnd is a way for a process to end without closing its connections.
type suddenEnd struct {
	name   string
	happen func()
	want   string // the state of the process afterwards
}

var suddenEnds = []suddenEnd{
	{"kill", func() { signalSelf(syscall.SIGKILL) }, "signal: killed"},
	{"panic", panicQuietly, "exit status 2"},
	{"exit", func() { os.Exit(0) }, "exit status 0"},
	{"stop", func() { signalSelf(syscall.SIGSTOP) }, "signal: killed"}, // by the test, once it has read everything
}

func signalSelf(s syscall.Signal) {
	_ = syscall.Kill(os.Getpid(), s)
	time.Sleep(patience) // the signal may go to another thread
}

func panicQuietly() {
	_ = os.Stderr.Close()
	panic("a sudden end")
}

// lastWrites are what a process writes just before its end.
type lastWrites struct {
	name        string
	count, size int
	readLate    bool // the bytes fit in the reader's buffer, so it reads them only after the end
}

var allLastWrites = []lastWrites{
	{"small", 100, 20, true},
	{"large", 1, 200_001, true},
	{"huge", 1, 4<<20 + 1, false},
}

func init() {
	for _, end := range suddenEnds {
		roles["write-then-"+end.name] = func(c *rdmanet.Conn, i int) error {
			w := allLastWrites[i]
			for p := range slices.Chunk(pattern(w.count*w.size), w.size) {
				if _, err := c.Write(p); err != nil {
					return err
				}
			}
			end.happen()
			return errors.New("the process is still running")
		}
	}
}

func awaitEndOrStop(t *testing.T, process *exec.Cmd) {
	var info unix.Siginfo
	must(t, start(t, func() error {
		// WNOWAIT leaves the status for process.Wait.
		return unix.Waitid(unix.P_PID, process.Process.Pid, &info, unix.WEXITED|unix.WSTOPPED|unix.WNOWAIT, nil)
	})())
}

func TestSuddenExitLosesNoWrite(t *testing.T) {
	betweenProcesses(t, func(t *testing.T, tr transport) {
		for _, end := range suddenEnds {
			for i, w := range allLastWrites {
				t.Run(end.name+"/"+w.name, func(t *testing.T) {
					for range scaled(1, 20) {
						testSuddenExit(t, tr, end, i)
					}
				})
			}
		}
	})
}

func testSuddenExit(t *testing.T, tr transport, end suddenEnd, writes int) {
	ln := tr.listen(t, rdmanet.ListenConfig{})
	writer := tr.spawn(t, ln, "write-then-"+end.name, writes)
	c, w := accept(t, ln), allLastWrites[writes]
	if w.readLate {
		awaitEndOrStop(t, writer)
	}
	got := make([]byte, w.count*w.size)
	if n, err := io.ReadFull(c, got); err != nil {
		t.Fatalf("read %d of the %d bytes that Write accepted, and then: %v", n, len(got), err)
	}
	expect(t, bytes.NewReader(got), pattern(len(got)))

	awaitEndOrStop(t, writer)
	must(t, writer.Process.Kill()) // it changes only a stopped process
	_ = writer.Wait()              // the state says more
	if state := writer.ProcessState.String(); state != end.want {
		t.Fatalf("the writer ended with %q, want %q", state, end.want)
	}
	_, err := c.Read(got)
	wantOpError(t, err, "read", syscall.ECONNRESET)
}
