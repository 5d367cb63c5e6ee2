package main

import (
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
	"github.com/rdmanet/rdmanet/internal/status"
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

func TestConnectionsTable(t *testing.T) {
	p := rdmacat(t, "-l", tcp.anyPort()).rename(hostileName)
	p.listening()
	at := netip.MustParseAddrPort
	reports := reportConnections([]cmlist.ID{
		{State: cmlist.Connected, Local: at("10.0.0.1:80"), Peer: at("10.0.0.2:5000"), Device: "mlx5_0", Port: 1, Thread: p.Process.Pid},
		{State: cmlist.Bound, Local: at("10.0.0.1:5002"), Device: "mlx5_0", Port: 1},
		{State: cmlist.Disconnected, Local: at("10.0.0.1:81"), Peer: at("10.0.0.2:5001"), Device: "mlx5_0", Port: 1},
		{State: cmlist.Listening, Local: at("[::]:4420"), Device: "mlx5_0", Module: "nvmet_rdma"},
	}, nil)
	if reports[1].PID != p.Process.Pid {
		t.Errorf("the process is %d, want %d", reports[1].PID, p.Process.Pid)
	}
	reports[1].PID = 42
	const want = `STATE         LOCAL        PEER           DEVICE    PID  PROCESS         NETWORK  TRUNK  STREAM  QUEUED
listening     [::]:4420    -              mlx5_0    -    [nvmet_rdma]    -        -      -       -
connected     10.0.0.1:80  10.0.0.2:5000  mlx5_0/1  42   a?[2J??Tgid:1�  -        -      -       -
disconnected  10.0.0.1:81  10.0.0.2:5001  mlx5_0/1  -    -               -        -      -       -
`
	if got := formatConnections(reports); got != want {
		t.Errorf("got:\n%s\nwant:\n%s", got, want)
	}
}

func TestRepliesAreMergedWithTheKernelsList(t *testing.T) {
	at, self, parent := netip.MustParseAddrPort, ownerOf(os.Getpid()), ownerOf(os.Getppid())
	service, client, local, others := at("10.0.0.1:80"), at("10.0.0.2:5000"), at("10.0.0.1:6000"), at("10.0.0.3:7000")
	got := reportConnections([]cmlist.ID{
		{State: cmlist.Listening, Local: at("[::]:80"), Device: "a", Thread: self.PID},
		{State: cmlist.Listening, Local: at("[::]:80"), Device: "b", Thread: self.PID},
		{State: cmlist.Connected, Local: service, Peer: client, Device: "a", Port: 1, Thread: self.PID},
		{State: cmlist.Connected, Local: service, Peer: local, Device: "a", Port: 1},
		{State: cmlist.Connected, Local: service, Peer: others, Device: "a", Port: 1, Thread: parent.PID},
	}, []status.Reply{{PID: self.PID, Entries: []status.Entry{
		{Kind: status.Listener, Network: "auto", Local: at("[::]:80"), Queued: 3},
		{Kind: status.Listener, Network: "verbs", Local: at("[::]:81")},
		{Kind: status.Trunk, ID: 1, Network: "auto", Device: "a", Local: service, Remote: client},
		{Kind: status.Stream, ID: 9, State: "closing", Local: service, Remote: at("10.0.0.2:1")},
		{Kind: status.Stream, ID: 2, State: "connected", Local: service, Remote: at("10.0.0.2:2"), Queued: 5},
		{Kind: status.Trunk, ID: 2, Network: "auto", Device: "a", Local: at("127.0.0.1:80"), Remote: at("127.0.0.1:6000")},
		{Kind: status.Trunk, ID: 3, Network: "rdma", Device: "b", Local: service, Remote: others}, // is not its own
	}}})
	var none netip.AddrPort
	want := []connectionReport{
		{"listening", at("[::]:80"), none, "a", 0, self, "auto", 0, 0, 3},
		{"listening", at("[::]:80"), none, "b", 0, self, "auto", 0, 0, 3},
		{"listening", at("[::]:81"), none, "", 0, self, "verbs", 0, 0, 0},
		{"connected", service, local, "a", 1, self, "auto", 2, 0, 0},
		{"connected", service, client, "a", 1, self, "auto", 1, 0, 0},
		{"connected", service, at("10.0.0.2:2"), "a", 1, self, "auto", 1, 2, 5},
		{"closing", service, at("10.0.0.2:1"), "a", 1, self, "auto", 1, 9, 0},
		{"connected", service, others, "a", 1, parent, "", 0, 0, 0},
		{"connected", service, others, "b", 0, self, "rdma", 3, 0, 0},
	}
	if !slices.Equal(got, want) {
		t.Errorf("got:\n%s\nwant:\n%s", formatConnections(got), formatConnections(want))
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
	list := func() []connectionReport {
		return listConnections(t, rdmacat(t, "connections", "--json").asAnotherUser())
	}
	service := newServer(t, network{"rdma", "2001:db8::1"})
	// Each connection has a queue pair, which is all that another user sees.
	relay := rdmacat(t, "-l", "rdma4://:0", "--share", "off", "--forward", service.url).rename(hostileName)
	_, listening := cutScheme(relay.listening())
	port := netip.MustParseAddrPort(listening).Port()
	entrance := netip.AddrPortFrom(netip.MustParseAddr(host), port)
	_, serving := cutScheme(service.url)

	self, other := ownerOf(os.Getpid()), owner{PID: relay.Process.Pid, Process: printable(hostileName)}
	var want []connectionReport
	var device string
	line := func(local, peer netip.AddrPort, who owner) connectionReport {
		return connectionReport{State: "connected", Local: local, Peer: peer, Device: device, Port: 1, owner: who}
	}
	// The kernel needs several messages to list so many.
	for range 30 {
		client, server := connect(t, "rdma://"+entrance.String()), service.accept()
		say(t, server, "hello")
		hear(t, client, "hello")
		device = rdmanet.InfoOf(client).Device
		from, via, to := netip.MustParseAddrPort(client.LocalAddr().String()),
			netip.MustParseAddrPort(server.RemoteAddr().String()), netip.MustParseAddrPort(serving)
		want = append(want, line(from, entrance, self), line(entrance, from, other), line(via, to, other), line(to, via, self))
	}
	want = append(want,
		connectionReport{State: "listening", Local: netip.MustParseAddrPort(listening), Device: device, owner: other},
		connectionReport{State: "listening", Local: netip.MustParseAddrPort(serving), Device: device, Port: 1, owner: self})

	got := list()
	redialPort := func(r connectionReport) bool {
		return r.PID == other.PID && r.State == "listening" && r.Local.Port() != port && r.Local.Addr().IsUnspecified()
	}
	all := len(got)
	if got = slices.DeleteFunc(got, redialPort); all-len(got) != 2 {
		t.Errorf("the relay's port for redials has %d lines, want one for IPv4 and one for IPv6", all-len(got))
	}
	for _, r := range want {
		if !slices.Contains(got, r) {
			t.Fatalf("no %+v in:\n%s", r, formatConnections(got))
		}
	}
	if extra := slices.DeleteFunc(got, func(r connectionReport) bool { return r.PID != other.PID || slices.Contains(want, r) }); len(extra) > 0 {
		t.Errorf("the relay also has:\n%s", formatConnections(extra))
	}
	if table := rdmacat(t, "connections").start().exits(0).out.String(); !strings.Contains(table, other.Process+" ") {
		t.Errorf("the table lacks the relay:\n%s", table)
	}
	// For root each of the relay's lines gains its network, and each connection a stream.
	kernel, streams := 0, 0
	for _, r := range listConnections(t, rdmacat(t, "connections", "--json")) {
		plain := connectionReport{State: r.State, Local: r.Local, Peer: r.Peer, Device: r.Device, Port: r.Port, owner: r.owner}
		switch {
		case r.PID != other.PID || redialPort(r):
		case r.Network != "rdma" || !slices.Contains(want, plain):
			t.Errorf("the relay has %+v", r)
		case r.Stream != 0:
			streams++
		default:
			kernel++
		}
	}
	if kernel != 61 || streams != 60 {
		t.Errorf("the relay has %d lines of the kernel's and %d streams", kernel, streams)
	}

	must(t, relay.Process.Signal(syscall.SIGTERM))
	relay.exits(0)
	if got := list(); slices.ContainsFunc(got, func(r connectionReport) bool { return r.Local.Port() == port }) {
		t.Errorf("after the relay's exit:\n%s", formatConnections(got))
	}
}
