package main

import (
	"encoding/json"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/rdmanet/rdmanet/rdmanet"
)

// inOwnNetwork runs test where rdmacat finds no process but the tests' own. That is in a
// new network namespace, unless the tests need the device of this one.
func inOwnNetwork(t *testing.T, test func(*testing.T)) {
	const marker = "RDMACAT_TEST_OWN_NETWORK"
	if os.Getenv(marker) != "" {
		loopback, err := netlink.LinkByName("lo")
		must(t, err)
		must(t, netlink.LinkSetUp(loopback))
	}
	if os.Getenv(marker) != "" || os.Getenv("RDMANET_TEST_ADDR") != "" {
		test(t)
		return
	}
	cmd := exec.Command("/proc/self/exe", "-test.v", "-test.run=^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), marker+"=1")
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET}
	if os.Geteuid() != 0 {
		cmd.SysProcAttr.Cloneflags |= syscall.CLONE_NEWUSER
		cmd.SysProcAttr.UidMappings = []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}}
	}
	out, err := cmd.CombinedOutput()
	if cmd.Process == nil {
		t.Skipf("this test needs the right to make a network namespace: %v", err)
	}
	if err != nil || !strings.Contains(string(out), "--- PASS: "+t.Name()) {
		t.Fatalf("%v:\n%s", err, out)
	}
}

// asAnotherUser makes p run as a user who is not root. The test must run as root.
func (p *process) asAnotherUser() *process {
	p.Path = "/proc/self/exe" // which any user may run
	p.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 1000, Gid: 1000}}
	return p
}

// listConnections runs p, an rdmacat connections --json.
func listConnections(t *testing.T, p *process) (reports []connectionReport) {
	t.Helper()
	must(t, json.Unmarshal([]byte(p.start().exits(0).out.String()), &reports))
	return reports
}

func linesOfProcess(reports []connectionReport, pid int) []connectionReport {
	return slices.DeleteFunc(slices.Clone(reports), func(r connectionReport) bool { return r.PID != pid })
}

// trunksOf returns how many streams each trunk has, and checks that they follow it.
func trunksOf(t *testing.T, lines []connectionReport) map[uint64]int {
	t.Helper()
	trunks := map[uint64]int{}
	var above uint64
	for _, r := range lines {
		switch {
		case r.Stream == 0:
			above = r.Trunk
		case r.Trunk != above || above == 0:
			t.Errorf("%+v is not below its trunk:\n%s", r, formatConnections(lines))
		default:
			trunks[r.Trunk]++
		}
	}
	return trunks
}

func TestConnectionsShowsStreamsBelowTheirTrunks(t *testing.T) {
	inOwnNetwork(t, func(t *testing.T) {
		networks := confirming()
		if len(networks) > 1 && networks[1].name != "verbs" && os.Getenv("RDMANET_TEST_LAB") == "" {
			networks = append(networks, network{"verbs", networks[1].host}) // the lab's siw has none
		}
		on(t, networks, func(t *testing.T, n network) {
			t.Run("share=on", func(t *testing.T) { testStreams(t, n, "on", 1) })
			t.Run("share=off", func(t *testing.T) { testStreams(t, n, "off", 3) })
		})
	})
}

// testStreams makes three connections to a relay, which must show that many trunks.
func testStreams(t *testing.T, n network, share string, wantTrunks int) {
	service := newServer(t, tcp)
	relay := rdmacat(t, "-l", n.anyPort(), "--share", share, "--forward", service.url)
	url := relay.listening()
	var clients []conn
	for range 3 { // one at a time, so that a trunk is never busy
		client := connect(t, url)
		say(t, service.accept(), "hello")
		hear(t, client, "hello")
		clients = append(clients, client)
	}
	all := listConnections(t, rdmacat(t, "connections", "--json"))
	expect := func(pid int, state, local, peer string) {
		t.Helper()
		if !slices.ContainsFunc(all, func(r connectionReport) bool {
			isStream := r.Stream != 0 && r.Device == rdmanet.InfoOf(clients[0]).Device
			return r.PID == pid && r.Network == n.name && r.State == state && cell(r.Local) == local && cell(r.Peer) == peer &&
				isStream == (state == "connected")
		}) {
			t.Errorf("process %d is not %s at %s with the peer %s:\n%s", pid, state, local, peer, formatConnections(all))
		}
	}
	_, listening := cutScheme(url)
	expect(relay.Process.Pid, "listening", listening, "-")
	for _, c := range clients {
		expect(os.Getpid(), "connected", c.LocalAddr().String(), listening)
		expect(relay.Process.Pid, "connected", listening, c.LocalAddr().String())
	}
	if trunks := trunksOf(t, linesOfProcess(all, relay.Process.Pid)); len(trunks) != wantTrunks {
		t.Errorf("the relay's trunks are %v, want %d:\n%s", trunks, wantTrunks, formatConnections(all))
	}
}

func TestConnectionsNamesAStoppedProcess(t *testing.T) {
	inOwnNetwork(t, func(t *testing.T) {
		stopped, running := rdmacat(t, "-l", soft.anyPort()).rename(hostileName), rdmacat(t, "-l", soft.anyPort())
		stopped.listening()
		running.listening()
		must(t, stopped.Process.Signal(syscall.SIGSTOP))
		must(t, unix.Waitid(unix.P_PID, stopped.Process.Pid, new(unix.Siginfo), unix.WSTOPPED|unix.WNOWAIT, nil))
		p := rdmacat(t, "connections", "--json")
		all := listConnections(t, p)
		p.exits(0, ownerOf(stopped.Process.Pid).describe()+" are not listed: it did not answer")
		if len(linesOfProcess(all, running.Process.Pid)) != 1 || len(linesOfProcess(all, stopped.Process.Pid)) != 0 {
			t.Errorf("got:\n%s", formatConnections(all))
		}
	})
}

func TestConnectionsAreHiddenFromOtherUsers(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("this test needs root, to be two users")
	}
	inOwnNetwork(t, func(t *testing.T) {
		roots, users := rdmacat(t, "-l", soft.anyPort()), rdmacat(t, "-l", soft.anyPort()).asAnotherUser()
		roots.listening()
		users.listening()
		for asker, want := range map[*process][2]int{
			rdmacat(t, "connections", "--json"):                 {1, 1},
			rdmacat(t, "connections", "--json").asAnotherUser(): {0, 1},
		} {
			all := listConnections(t, asker)
			if got := [2]int{len(linesOfProcess(all, roots.Process.Pid)), len(linesOfProcess(all, users.Process.Pid))}; got != want {
				t.Errorf("root's and the user's processes have %v lines, want %v:\n%s", got, want, formatConnections(all))
			}
		}
	})
}

// The kernel may have no list either, if its RDMA module is not loaded.
func TestConnectionsNeedsNoProcessToAnswer(t *testing.T) {
	inOwnNetwork(t, func(t *testing.T) {
		if listConnections(t, rdmacat(t, "connections", "--json")) == nil {
			t.Error("the JSON is null, and not a list")
		}
	})
}
