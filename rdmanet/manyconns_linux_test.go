package rdmanet_test

import (
	"cmp"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/rdmanet/rdmanet/rdmanet"
)

const (
	usualMemlockKiB = 8192
	mostHeapPerConn = 2 << 10
)

func init() { roles["hold"] = dialAndHold }

// A footprint is the memory that a process holds, in bytes.
type footprint struct{ Heap, Pinned int64 }

func readFootprint() footprint {
	runtime.GC()
	runtime.GC() // this one empties each sync.Pool
	var mem runtime.MemStats
	runtime.ReadMemStats(&mem)
	return footprint{int64(mem.HeapAlloc), rdmanet.ReadMetrics().PinnedBytes}
}

// growth returns what the process has gained since f was read.
func (f footprint) growth() footprint {
	now := readFootprint()
	return footprint{now.Heap - f.Heap, now.Pinned - f.Pinned}
}

// dialAndHold makes n more connections to c's listener, and has each echo its own number. It then
// writes to c how much memory they took, and holds them until c ends.
func dialAndHold(c *rdmanet.Conn, n int) error {
	conns := make([]net.Conn, n)
	before := readFootprint()
	if err := dialAll(conns, rdmanet.InfoOf(c).Network, c.RemoteAddr().String()); err != nil {
		return err
	}
	for i, conn := range conns {
		if err := binary.Write(conn, binary.BigEndian, uint32(i)); err != nil {
			return err
		}
	}
	for i, conn := range conns {
		var echoed uint32
		if err := binary.Read(conn, binary.BigEndian, &echoed); err != nil {
			return err
		}
		if echoed != uint32(i) {
			return fmt.Errorf("connection %d got the echo of %d", i, echoed)
		}
	}
	if err := json.NewEncoder(c).Encode(before.growth()); err != nil {
		return err
	}
	_, err := io.Copy(io.Discard, c)
	runtime.KeepAlive(conns)
	return err
}

// dialAll fills conns, with many dials at once.
func dialAll(conns []net.Conn, network, address string) error {
	errs := make([]error, 64)
	var dialers sync.WaitGroup
	for d := range errs {
		dialers.Go(func() {
			for i := d; i < len(conns) && errs[d] == nil; i += len(errs) {
				conns[i], errs[d] = rdmanet.DialTimeout(network, address, patience)
			}
		})
	}
	dialers.Wait()
	return cmp.Or(errs...)
}

// manyConnections is fewer where each takes long.
func manyConnections() int {
	build, _ := debug.ReadBuildInfo()
	switch {
	case inLab:
		return scaled(1000, 50_000)
	case slices.Contains(build.Settings, debug.BuildSetting{Key: "-race", Value: "true"}):
		return 5000
	}
	return 50_000
}

func TestManyConnectionsTakeLittleMemory(t *testing.T) {
	if inLab && !asUser(t, usualMemlockKiB) || !asUserOfModel(t, usualMemlockKiB) {
		return
	}
	betweenProcesses(t, func(t *testing.T, tr transport) {
		ln := tr.listen(t, rdmanet.ListenConfig{})
		conns := make([]net.Conn, 0, manyConnections())
		dialer := tr.spawn(t, ln, "hold", cap(conns))
		control := accept(t, ln)
		// These connections have no deadlines, whose timers would count as their memory.
		giveUp := func() { _, _ = ln.Close(), dialer.Process.Kill() }
		defer time.AfterFunc(patience*time.Duration(scaled(1, 20)), giveUp).Stop()
		must(t, control.SetDeadline(time.Time{}))
		defer func() {
			giveUp()
			for _, c := range conns {
				_ = c.Close() // its peer is dead
			}
		}()

		var atDialer footprint
		reported := start(t, func() error {
			defer ln.Close() // or Accept would wait for a dialer that has failed
			return json.NewDecoder(control).Decode(&atDialer)
		})
		before := readFootprint()
		for len(conns) < cap(conns) {
			c, err := ln.Accept()
			if err != nil {
				t.Fatalf("after %d connections: %v", len(conns), err)
			}
			conns = append(conns, c)
		}
		var number [4]byte
		for _, c := range conns {
			_, err := io.ReadFull(c, number[:])
			must(t, err)
			write(t, c, number[:])
		}
		must(t, reported())

		for end, f := range map[string]footprint{"dialer": atDialer, "listener": before.growth()} {
			heapPerConn := f.Heap / int64(len(conns))
			t.Logf("%d connections take %d B of heap each at the %s, and pin %d KiB in all", len(conns), heapPerConn, end, f.Pinned>>10)
			if heapPerConn >= mostHeapPerConn || f.Pinned > usualMemlockKiB<<10 {
				t.Errorf("the %s must stay under %d B of heap each, and %d KiB pinned", end, mostHeapPerConn, usualMemlockKiB)
			}
		}
	})
}

// asUserOfModel is asUser for the model NIC. The second run has a fabric of its own, whose card
// is that of the present fabric, or else mlx5. Without the model, it returns true at once.
func asUserOfModel(t *testing.T, limitKiB int) bool {
	script, err := os.Readlink(modelEventScript)
	if err != nil || rdmaAddr == "" || os.Getenv(ownFabricVariable) != "" {
		return true
	}
	// The model holds all the processes of a user to one limit, so each run is another user.
	user := strconv.Itoa(1<<29 + os.Getpid())
	asUser := "setpriv --reuid " + user + " --regid " + user + " --clear-groups"
	if strings.Fields(readFile(t, "/proc/self/uid_map"))[2] == "1" {
		asUser = "" // an ordinary user has started the model, and is root only in its namespace
	}
	self, err := os.Executable()
	must(t, err)
	// That user may be unable to reach the test program and the model, so they are copied to the fabric's folder.
	cmd := exec.Command(filepath.Join(filepath.Dir(script), "run"), "-n", "bash", "-ec", fmt.Sprintf(`
		cd /dev/infiniband; cp %q user.test; cp "$LD_PRELOAD" .; chmod -R a+rwX .; ulimit -l %d
		LD_PRELOAD=$PWD/libibverbs.so.1 exec %s ./user.test -test.v -test.run '^%s$'`, self, limitKiB, asUser, t.Name()))
	cmd.Env = append(os.Environ(), ownFabricVariable+"=1",
		"MODELNIC_CARD="+cmp.Or(os.Getenv("MODELNIC_CARD"), "mlx5"), "GORACE=atexit_sleep_ms=0")
	out, err := cmd.CombinedOutput()
	t.Logf("%s", out)
	must(t, err)
	return false
}
