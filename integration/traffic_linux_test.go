package integration

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// This file finds out which way a program's bytes went, without asking the program.

const modelCounters = "/dev/infiniband/fabric/counters"

// overRDMA runs work, in which each of the daemons sends at least size bytes. It fails
// the test unless they went over RDMA. Stock clients may send a little over TCP meanwhile.
func overRDMA(t *testing.T, daemons []*daemon, size int, work func()) {
	t.Helper()
	checkDevice := watchRXE
	if _, err := os.Stat(modelCounters); err == nil {
		checkDevice = watchModel
	}
	finish, before := checkDevice(t, daemons, size), loopbackBytes()
	work()
	finish()
	// All TCP between the processes of one host crosses the loopback interface.
	tcp := loopbackBytes() - before
	if t.Logf("TCP carried %d bytes", tcp); tcp == 0 || tcp > size/2 {
		t.Errorf("want some bytes from the stock clients, and less than %d", size/2)
	}
}

func loopbackBytes() int {
	match := regexp.MustCompile(`\blo:\s*(\d+)`).FindSubmatch(must(os.ReadFile("/proc/net/dev")))
	return must(strconv.Atoi(string(match[1])))
}

// watchModel uses the model NIC's count of the bytes that each process has sent.
func watchModel(t *testing.T, daemons []*daemon, size int) (finish func()) {
	before := make(map[*daemon]int)
	for _, d := range daemons {
		before[d] = sentOnModel(t, d)
	}
	return func() {
		for _, d := range daemons {
			sent := sentOnModel(t, d) - before[d]
			if t.Logf("%s sent %d bytes over RDMA", d.name, sent); sent < size {
				t.Errorf("want at least %d", size)
			}
		}
	}
}

// sentOnModel reads a file of the form that scripts/modelnic/src/counters.h gives.
func sentOnModel(t *testing.T, d *daemon) int {
	const nameSize, counterSize = 56, 64
	counters, err := os.ReadFile(fmt.Sprintf("%s/%d.%s", modelCounters, d.pid(), filepath.Base(d.cmd.Path)))
	if err != nil {
		t.Fatalf("%s has not opened the device: %v", d.name, err)
	}
	for counter := range slices.Chunk(counters, counterSize) {
		if strings.HasPrefix(string(counter), "bytes\x00") {
			return int(binary.NativeEndian.Uint64(counter[nameSize:]))
		}
	}
	panic("the model has no counter of bytes")
}

// watchRXE uses the device's count of packets, which is for all processes together, and
// the kernel's list of each one's connections.
func watchRXE(t *testing.T, daemons []*daemon, size int) (finish func()) {
	const largestPacket = 4096
	packets := func() int {
		text := must(os.ReadFile("/sys/class/infiniband/rxe0/ports/1/hw_counters/rcvd_pkts"))
		return must(strconv.Atoi(strings.TrimSpace(string(text))))
	}
	before := packets()
	return func() {
		got, want := packets()-before, len(daemons)*size/largestPacket
		if t.Logf("rxe0 received %d packets", got); got < want {
			t.Errorf("want at least %d", want)
		}
		type connection struct {
			State string
			PID   int
		}
		var list []connection
		rdmacat := program(t, "rdmacat", "", "build ./cmd/rdmacat into a folder on PATH")
		check(t, json.Unmarshal(must(exec.Command(rdmacat, "connections", "--json").Output()), &list))
		for _, d := range daemons {
			if !slices.Contains(list, connection{"connected", d.pid()}) {
				t.Errorf("the kernel lists no connection of %s, which is process %d: %v", d.name, d.pid(), list)
			}
		}
	}
}
