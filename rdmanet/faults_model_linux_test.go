package rdmanet_test

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/rdmanet/rdmanet/internal/engine"
	"github.com/rdmanet/rdmanet/rdmanet"
)

// These tests break the model NIC under connections that have recovery turned off.

const (
	modelEventScript = "/dev/infiniband/fabric/event"

	// ownFabricVariable is set in a test binary that runs on a fabric of its own.
	ownFabricVariable = "RDMANET_TEST_OWN_FABRIC"
	// cardFaultVariable tells a peer the index of the fault that it is to suffer.
	cardFaultVariable = "RDMANET_TEST_CARD_FAULT"
	// faultReported is the exit status of a peer whose Write or Close named the fault.
	faultReported = 3
)

// A cardFault is an event of the model NIC, with the error that a connection reports.
type cardFault struct {
	event string
	want  syscall.Errno
}

var cardFaults = []cardFault{
	{"port-down", syscall.ETIMEDOUT},
	{"remove", syscall.ENODEV},
	{"overrun", syscall.ECONNABORTED},
}

// causes returns the errors that the fault may give. Some cards report it twice, and
// the report that does not name the cause can come first.
func (f cardFault) causes() []error {
	card, causes := os.Getenv("MODELNIC_CARD"), []error{f.want}
	if (card == "e810" || card == "erdma") && f.event != "remove" {
		causes = append(causes, syscall.ECONNABORTED) // an iWARP connection ends with its queue pair
	}
	if (card == "e810" || card == "e810-roce") && f.event == "port-down" {
		causes = append(causes, syscall.ECONNABORTED) // irdma also says that the queue pair failed
	}
	return causes
}

// quickToFail notices a silent peer within about a second.
var quickToFail = rdmanet.Config{KeepAlive: 100 * time.Millisecond, AckTimeout: 20 * time.Millisecond}

func raiseCardEvent(args ...string) error {
	if out, err := exec.Command(modelEventScript, args...).CombinedOutput(); err != nil {
		return fmt.Errorf("event %v: %w: %s", args, err, out)
	}
	return nil
}

// onOwnFabric runs test in a process and on a fabric of its own, with further variables in
// its environment. The card is that of the present fabric, or else mlx5.
func onOwnFabric(t *testing.T, test func(), env ...string) {
	script, err := os.Readlink(modelEventScript)
	if err != nil || rdmaAddr == "" {
		t.Skip("this test needs the model NIC; scripts/test runs it there")
	}
	if os.Getenv(ownFabricVariable) != "" {
		test()
		return
	}
	t.Parallel()
	env = append(env, ownFabricVariable+"=1", "MODELNIC_CARD="+cmp.Or(os.Getenv("MODELNIC_CARD"), "mlx5"))
	runAlone(t, []string{filepath.Join(filepath.Dir(script), "run"), "-n"}, env...)
}

// runAlone runs the present test again in a process of its own, with further variables in its
// environment. launcher is a command that starts that process, or is empty.
func runAlone(t *testing.T, launcher []string, env ...string) {
	self, err := os.Executable()
	must(t, err)
	args := slices.Concat(launcher, []string{self, "-test.run", "^" + t.Name() + "$"})
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Env = slices.Concat(os.Environ(), env, []string{"GORACE=atexit_sleep_ms=0"})
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
}

// onEachCardFault runs test once for each fault, on a fabric of its own.
func onEachCardFault(t *testing.T, test func(*testing.T, int)) {
	t.Parallel()
	for i, fault := range cardFaults {
		t.Run(fault.event, func(t *testing.T) {
			onOwnFabric(t, func() { test(t, i) }, cardFaultVariable+"="+strconv.Itoa(i), "RDMANET=outage=off")
		})
	}
}

func TestCardFaultEndsBlockedCalls(t *testing.T) {
	onEachCardFault(t, func(t *testing.T, i int) {
		fault, pid := cardFaults[i], strconv.Itoa(os.Getpid())
		// What the first connection sets up for the life of the process is no leak.
		a, b := rdma.pair(t)
		must(t, errors.Join(a.Close(), b.Close()))
		eventually(t, func() error {
			if u := readUsage(t); u.pinnedKiB > 0 {
				return fmt.Errorf("holds %+v with no connection", u)
			}
			return nil
		})
		var peers []*exec.Cmd
		before := readUsage(t)

		ln := rdma.listen(t, rdmanet.ListenConfig{Config: quickToFail})
		connect := func() net.Conn {
			peers = append(peers, rdma.spawn(t, ln, "endure", 0))
			return accept(t, ln)
		}
		reader, writer := connect(), connect()
		read, written := startRead(t, reader), startWrite(t, writer, make([]byte, 16<<20))
		letBlock()
		must(t, raiseCardEvent(fault.event, pid))
		wantOpError(t, read(), "read", fault.causes()...)
		wantOpError(t, written(), "write", fault.causes()...)
		_ = reader.Close() // TestCardFaultIsNotTakenForDelivery checks what Close returns
		_ = writer.Close()

		if fault.event == "remove" {
			if onRDMACM { // a listener on verbs holds no device
				_, err := ln.Accept()
				wantOpError(t, err, "accept", syscall.ENODEV)
			}
			must(t, raiseCardEvent("remove")) // from sysfs too
			_, err := rdmanet.Dial(rdmaNetwork, ln.Addr().String())
			wantErr(t, err, rdmanet.ErrUnavailable)
		} else {
			must(t, raiseCardEvent("port-up", pid))
			c := connect()
			write(t, c, []byte("again"))
			expect(t, c, []byte("again"))
			must(t, c.Close())
		}
		_ = ln.Close() // a removal may have closed it already
		for _, peer := range peers {
			must(t, peer.Process.Kill())
			_ = peer.Wait() // it was killed
		}
		eventually(t, func() error {
			if u := readUsage(t); u.conns > 0 || u.pinnedKiB > before.pinnedKiB || u.descriptors > before.descriptors || u.goroutines > before.goroutines {
				return fmt.Errorf("held %+v before, and %+v after", before, u)
			}
			return nil
		})
	})
}

// A writer's card fails at some point. It must then hear of that from Write or Close,
// unless every byte has arrived.
func TestCardFaultIsNotTakenForDelivery(t *testing.T) {
	onEachCardFault(t, func(t *testing.T, _ int) {
		type writer struct {
			cmd  *exec.Cmd
			conn net.Conn
			size int
		}
		var writers []writer
		ln := rdma.listen(t, rdmanet.ListenConfig{})
		for _, role := range []string{"fail-then-write", "fail-while-writing"} {
			for _, size := range []int{200, 20 << 10, 40 << 10, 300 << 10} {
				w := writer{rdma.spawn(t, ln, role, size), accept(t, ln), size}
				write(t, w.conn, []byte{1})
				writers = append(writers, w)
			}
		}
		reported := 0
		for _, w := range writers {
			// Nothing is read until the writer has gone, so that its bytes pile up.
			err := start(t, w.cmd.Wait)()
			if w.cmd.ProcessState.ExitCode() == faultReported {
				reported++
			} else {
				must(t, err)
				expect(t, w.conn, pattern(w.size))
			}
			must(t, w.conn.(halfCloser).SetLinger(0)) // the writer cannot answer a close
		}
		if reported == 0 {
			t.Error("no writer met the fault")
		}
	})
}

func init() {
	// It echoes, and stays when its connection fails.
	roles["endure"] = func(c *rdmanet.Conn, _ int) error {
		_, _ = io.Copy(c, c)
		time.Sleep(patience)
		return nil
	}
	roles["fail-then-write"] = func(c *rdmanet.Conn, size int) error { return writeThroughFault(c, size, true) }
	roles["fail-while-writing"] = func(c *rdmanet.Conn, size int) error { return writeThroughFault(c, size, false) }
}

// writeThroughFault writes the pattern and closes, while this process's card fails.
func writeThroughFault(c *rdmanet.Conn, size int, faultFirst bool) error {
	i, err := strconv.Atoi(os.Getenv(cardFaultVariable))
	if err != nil {
		return err
	}
	raised := make(chan error, 1)
	raise := func() { raised <- raiseCardEvent(cardFaults[i].event, strconv.Itoa(os.Getpid())) }
	if _, err := c.Read(make([]byte, 1)); err != nil { // the reader has accepted
		return err
	}
	if faultFirst {
		raise()
	} else {
		go raise()
	}
	data := pattern(size)
	_, err = c.Write(data[:size-100])
	for i := size - 100; i < size && err == nil; i++ {
		_, err = c.Write(data[i : i+1])
	}
	if err == nil {
		err = c.Close()
	}
	if err := <-raised; err != nil {
		return err
	}
	causes := cardFaults[i].causes()
	if cardFaults[i].event == "port-down" { // Close may give up on a silent peer before the card does
		causes = append(causes, engine.ErrUnconfirmed)
	}
	if slices.ContainsFunc(causes, func(cause error) bool { return errors.Is(err, cause) }) {
		os.Exit(faultReported)
	}
	return err
}
