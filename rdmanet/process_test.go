package rdmanet_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/rdmanet/rdmanet/rdmanet"
)

// roleVariable makes the test binary play a peer, which dials its first argument.
const roleVariable = "RDMANET_TEST_ROLE"

// inLab says that the host is a throwaway guest, which tests may break.
var inLab = os.Getenv("RDMANET_TEST_LAB") != ""

// soak is set for the slow cases, and for the full counts of the others.
var soak = os.Getenv("RDMANET_TEST_SOAK") != ""

// scaled returns the count for a quick run or for a soak.
func scaled(quick, full int) int {
	if soak {
		return full
	}
	return quick
}

var peerConfig = rdmanet.Config{KeepAlive: 2 * time.Second, RemoteMemory: true}

var roles = map[string]func(c *rdmanet.Conn, arg int) error{
	"write": func(c *rdmanet.Conn, size int) error {
		data := pattern(size)
		if _, err := c.Write(data[:size-100]); err != nil {
			return err
		}
		for i := size - 100; i < size; i++ {
			if _, err := c.Write(data[i : i+1]); err != nil {
				return err
			}
		}
		if err := c.SetWriteDeadline(time.Now()); err != nil {
			return err
		}
		return c.Close()
	},
	"flood": func(c *rdmanet.Conn, _ int) error { _, err := io.Copy(c, patternReader()); return err },
	"echo":  func(c *rdmanet.Conn, _ int) error { _, err := io.Copy(c, c); return errors.Join(err, c.Close()) },
	"drain": func(c *rdmanet.Conn, _ int) error {
		_, err := io.Copy(io.Discard, c)
		return errors.Join(err, c.Close())
	},
	"export": exportPattern,
}

func playRole(role string, args []string) int {
	arg, _ := strconv.Atoi(args[1])
	d := rdmanet.Dialer{Timeout: patience, Config: peerConfig}
	rdmanet.SetHeadStart(patience) // so that "auto" gives a Conn on a busy machine too
	d.RemoteMemory = role == "export"
	c, err := d.Dial("", args[0])
	if err == nil {
		err = roles[role](c.(*rdmanet.Conn), arg)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, role+":", err)
		return 1
	}
	return 0
}

// spawn starts a process that dials ln and plays a role.
func (tr transport) spawn(t testing.TB, ln net.Listener, role string, arg int) *exec.Cmd {
	t.Helper()
	return spawn(t, tr.network+"://"+ln.Addr().String(), role, arg)
}

func spawn(t testing.TB, address, role string, arg int) *exec.Cmd {
	t.Helper()
	self, err := os.Executable()
	must(t, err)
	cmd := exec.CommandContext(t.Context(), self, address, strconv.Itoa(arg))
	cmd.Env = append(os.Environ(), roleVariable+"="+role, "GORACE=atexit_sleep_ms=0")
	cmd.Stderr = os.Stderr
	must(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() })
	return cmd
}

func TestWriteCloseExit(t *testing.T) {
	betweenProcesses(t, func(t *testing.T, tr transport) {
		// A batch of writers shares one pause, which begins when the last has gone.
		const batch = 5
		var listeners [batch]net.Listener
		for i := range listeners {
			listeners[i] = tr.listen(t, rdmanet.ListenConfig{})
		}
		for round := range scaled(5, 500) / batch {
			size := func(i int) int { return 100 + (round*batch+i)*77_777%(256<<10-100) }
			var writers []*exec.Cmd
			for i, ln := range listeners {
				writers = append(writers, tr.spawn(t, ln, "write", size(i)))
			}
			for _, writer := range writers {
				must(t, writer.Wait())
			}
			time.Sleep(200 * time.Millisecond)
			for i, ln := range listeners {
				c := accept(t, ln)
				expect(t, c, pattern(size(i)))
				expectEOF(t, c)
				must(t, c.Close())
			}
		}
	})
}

func TestKilledSender(t *testing.T) {
	betweenProcesses(t, func(t *testing.T, tr transport) {
		ln := tr.listen(t, rdmanet.ListenConfig{})
		sender := tr.spawn(t, ln, "flood", 0)
		c := accept(t, ln)
		var got bytes.Buffer
		_, err := io.CopyN(&got, c, 2<<20)
		must(t, err)
		must(t, sender.Process.Kill())
		_, err = got.ReadFrom(c)
		wantOpError(t, err, "read", syscall.ECONNRESET)
		expect(t, &got, pattern(got.Len()))
		must(t, c.Close())
	})
}
