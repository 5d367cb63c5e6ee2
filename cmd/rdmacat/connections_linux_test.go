package main

import (
	"encoding/json"
	"errors"
	"net/netip"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/rdmanet/rdmanet/internal/os/cmlist"
	"github.com/rdmanet/rdmanet/rdmanet"
)

// hostileName would clear a terminal, and start a line and a column of its own.
const hostileName = "a\x1b[2J\n\tTgid:1\x9b"

// rename makes p run under that process name.
func (p *process) rename(name string) *process {
	link := filepath.Join(p.t.TempDir(), name)
	must(p.t, os.Symlink(p.Path, link))
	p.Path = link
	return p
}

func TestConnectionsWithoutAList(t *testing.T) {
	if _, err := cmlist.Read(); !errors.Is(err, cmlist.ErrNoList) {
		must(t, err)
		t.Skip("this kernel has a list")
	}
	rdmacat(t, "connections").start().exits(exitFailure, "no list of RDMA connections", "ib_core", "ss -tp").printed("")
}

func TestConnectionsTable(t *testing.T) {
	p := rdmacat(t, "-l", tcp.anyPort()).rename(hostileName)
	p.listening()
	at := netip.MustParseAddrPort
	reports := reportConnections([]cmlist.ID{
		{State: cmlist.Connected, Local: at("10.0.0.1:80"), Peer: at("10.0.0.2:5000"), Device: "mlx5_0", Port: 1, Thread: p.Process.Pid},
		{State: cmlist.Bound, Local: at("10.0.0.1:5002"), Device: "mlx5_0", Port: 1},
		{State: cmlist.Disconnected, Local: at("10.0.0.1:81"), Peer: at("10.0.0.2:5001"), Device: "mlx5_0", Port: 1},
		{State: cmlist.Listening, Local: at("[::]:4420"), Device: "mlx5_0", Module: "nvmet_rdma"},
	})
	if reports[1].PID != p.Process.Pid {
		t.Errorf("the process is %d, want %d", reports[1].PID, p.Process.Pid)
	}
	reports[1].PID = 42
	const want = `STATE         LOCAL        PEER           DEVICE    PID  PROCESS
listening     [::]:4420    -              mlx5_0    -    [nvmet_rdma]
connected     10.0.0.1:80  10.0.0.2:5000  mlx5_0/1  42   a?[2J??Tgid:1�
disconnected  10.0.0.1:81  10.0.0.2:5001  mlx5_0/1  -    -
`
	if got := formatConnections(reports); got != want {
		t.Errorf("got:\n%s\nwant:\n%s", got, want)
	}
}

func TestOwnerOfAThreadIsItsProcess(t *testing.T) {
	// Two locked goroutines have two threads, so one of them is not the first.
	owners, done := make(chan owner), make(chan struct{})
	defer close(done)
	for range 2 {
		go func() {
			runtime.LockOSThread()
			defer runtime.UnlockOSThread()
			owners <- ownerOf(unix.Gettid())
			<-done
		}()
		if got := <-owners; got.PID != os.Getpid() || got.Process == "" {
			t.Errorf("got %+v, want process %d", got, os.Getpid())
		}
	}
}

func TestLabConnections(t *testing.T) {
	if os.Getenv("RDMANET_TEST_LAB") == "" {
		t.Skip("this needs the kernel's own RDMA stack, and RDMANET_TEST_LAB=1")
	}
	host := os.Getenv("RDMANET_TEST_ADDR")
	list := func() (reports []connectionReport) {
		p := rdmacat(t, "connections", "--json")
		p.Path = "/proc/self/exe" // which any user may run
		p.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 1000, Gid: 1000}}
		must(t, json.Unmarshal([]byte(p.start().exits(0).out.String()), &reports))
		return reports
	}
	service := newServer(t, network{"rdma", "2001:db8::1"})
	relay := rdmacat(t, "-l", "rdma4://:0", "--forward", service.url).rename(hostileName)
	_, listening := cutScheme(relay.listening())
	port := netip.MustParseAddrPort(listening).Port()
	entrance := netip.AddrPortFrom(netip.MustParseAddr(host), port)
	_, serving := cutScheme(service.url)

	self, other := ownerOf(os.Getpid()), owner{PID: relay.Process.Pid, Process: printable(hostileName)}
	var want []connectionReport
	var device string
	// The kernel needs several messages to list so many.
	for range 30 {
		client, server := connect(t, "rdma://"+entrance.String()), service.accept()
		say(t, server, "hello")
		hear(t, client, "hello")
		device = rdmanet.InfoOf(client).Device
		from, via, to := netip.MustParseAddrPort(client.LocalAddr().String()),
			netip.MustParseAddrPort(server.RemoteAddr().String()), netip.MustParseAddrPort(serving)
		want = append(want,
			connectionReport{"connected", from, entrance, device, 1, self}, connectionReport{"connected", entrance, from, device, 1, other},
			connectionReport{"connected", via, to, device, 1, other}, connectionReport{"connected", to, via, device, 1, self})
	}
	want = append(want,
		connectionReport{State: "listening", Local: netip.MustParseAddrPort(listening), Device: device, owner: other},
		connectionReport{State: "listening", Local: netip.MustParseAddrPort(serving), Device: device, Port: 1, owner: self})

	got := list()
	for _, r := range want {
		if !slices.Contains(got, r) {
			t.Fatalf("no %+v in:\n%s", r, formatConnections(got))
		}
	}
	if extra := slices.DeleteFunc(got, func(r connectionReport) bool { return r.PID != other.PID || slices.Contains(want, r) }); len(extra) > 0 {
		t.Errorf("the relay also has:\n%s", formatConnections(extra))
	}
	if table := rdmacat(t, "connections").start().exits(0).out.String(); !strings.Contains(table, other.Process+"\n") {
		t.Errorf("the table lacks the relay:\n%s", table)
	}

	must(t, relay.Process.Signal(syscall.SIGTERM))
	relay.exits(0)
	if got := list(); slices.ContainsFunc(got, func(r connectionReport) bool { return r.Local.Port() == port }) {
		t.Errorf("after the relay's exit:\n%s", formatConnections(got))
	}
}
