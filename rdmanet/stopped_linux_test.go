package rdmanet_test

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"os/exec"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/rdmanet/rdmanet/rdmanet"
)

func init() { roles["collect"] = collectMessages }

// collectMessages listens beside c, and writes to c its address and then a line for
// each connection that it reads to its end.
func collectMessages(c *rdmanet.Conn, _ int) error {
	host, _, _ := net.SplitHostPort(c.LocalAddr().String())
	ln, err := rdmanet.Listen(rdmanet.InfoOf(c).Network, net.JoinHostPort(host, "0"))
	if err != nil {
		return err
	}
	fmt.Fprintln(c, ln.Addr())
	serve(ln, func(client net.Conn) {
		if text, err := io.ReadAll(client); err == nil {
			fmt.Fprintf(c, "%s\n", text)
		}
	})
	return nil
}

func (tr transport) spawnCollector(t *testing.T) (process *exec.Cmd, address string, lines *bufio.Scanner) {
	ln := tr.listen(t, rdmanet.ListenConfig{})
	process = tr.spawn(t, ln, "collect", 0)
	lines = bufio.NewScanner(accept(t, ln))
	lines.Scan()
	return process, lines.Text(), lines
}

func expectLines(t *testing.T, lines *bufio.Scanner, want map[string]bool) {
	for len(want) > 0 {
		if !lines.Scan() {
			t.Fatalf("%d confirmed messages never arrived: %v", len(want), lines.Err())
		}
		delete(want, lines.Text())
	}
}

// The soak's pause outlasts the handshake's timeout.
func TestStoppedListenerLosesNothing(t *testing.T) {
	betweenProcesses(t, func(t *testing.T, tr transport) {
		process, address, lines := tr.spawnCollector(t)
		var mu sync.Mutex // guards confirmed
		confirmed := map[string]bool{}
		var dialled atomic.Int32
		var clients sync.WaitGroup
		stopped := make(chan error, 1)
		for i := range scaled(20, 100) {
			clients.Go(func() {
				c, err := rdmanet.DialTimeout(tr.network, address, patience)
				if err != nil {
					return // it has been promised nothing
				}
				if dialled.Add(1) == 5 {
					stopped <- process.Process.Signal(syscall.SIGSTOP)
				}
				text := fmt.Sprint("message ", i)
				if _, err := io.WriteString(c, text); c.Close() == nil && err == nil {
					mu.Lock()
					defer mu.Unlock()
					confirmed[text] = true
				}
			})
		}
		must(t, start(t, func() error { return <-stopped })())
		time.Sleep(time.Duration(scaled(300, 11_000)) * time.Millisecond)
		must(t, process.Process.Signal(syscall.SIGCONT))
		if clients.Wait(); len(confirmed) == 0 {
			t.Fatal("no message was confirmed")
		}
		expectLines(t, lines, confirmed)
	})
}

func TestCloseNeedsNoWordFromAStoppedProcess(t *testing.T) {
	betweenProcesses(t, func(t *testing.T, tr transport) {
		process, address, lines := tr.spawnCollector(t)
		var conns []net.Conn
		for range 5 {
			conns = append(conns, dial(t, rdmanet.Dialer{}, tr.network, address))
		}
		stop(t, process)
		want := map[string]bool{}
		for i, c := range conns {
			want[fmt.Sprint(i)] = true
			write(t, c, []byte(fmt.Sprint(i)))
			must(t, c.Close())
		}
		must(t, process.Process.Signal(syscall.SIGCONT))
		expectLines(t, lines, want)
	})
}
