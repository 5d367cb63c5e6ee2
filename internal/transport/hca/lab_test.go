//go:build linux

package hca

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rdmanet/rdmanet/internal/os/ibverbs"
	"github.com/rdmanet/rdmanet/internal/transport/fabric"
	"github.com/rdmanet/rdmanet/internal/transport/fabrictest"
)

// A softLink is the rxe or siw device of a guest that the tests may break.
type softLink struct{ name, driver, netdev string }

func labLink(t *testing.T) softLink {
	t.Helper()
	deviceAddr(t)
	if os.Getenv("RDMANET_TEST_LAB") != "1" {
		t.Skip("changes the host's devices; set RDMANET_TEST_LAB=1 as root in a throwaway guest")
	}
	out, err := exec.Command("rdma", "link").Output()
	check(t, err)
	words := strings.Fields(string(out)) // link rxe0/1 state ... netdev eth0
	name, _, _ := strings.Cut(words[1], "/")
	return softLink{name, name[:len("rxe")], words[len(words)-1]}
}

// start runs a command, and yields its failure.
func start(command string) <-chan error {
	done := make(chan error, 1)
	go func() {
		cmd := exec.Command("sh", "-ec", command)
		cmd.Stderr = os.Stderr
		done <- cmd.Run()
	}()
	return done
}

func run(t *testing.T, command string) {
	t.Helper()
	check(t, fabrictest.Receive(t, start(command), "end of "+command))
}

func (l softLink) add() string {
	return "rdma link add " + l.name + " type " + l.driver + " netdev " + l.netdev
}
func (l softLink) delete() string { return "rdma link delete " + l.name }

func failure(l fabric.Listener) <-chan error {
	failed := make(chan error, 1)
	go func() {
		_, err := l.Next()
		failed <- err
	}()
	return failed
}

func TestDeviceRemoval(t *testing.T) {
	link := labLink(t)
	before := baseline(t)
	setLingerTime(t, time.Hour) // a removal must not wait for that
	for range 3 {
		t.Run("busy", func(t *testing.T) {
			l := listen(t, deviceAddr(t), testOptions)
			wildcard := listen(t, netip.AddrPortFrom(netip.IPv6Unspecified(), 0), testOptions)
			a, b := connect(t, l, l.Addr(), testOptions)
			c, d := pair(t, true)
			c.Memory(1<<20, fabric.RemoteRead)
			pending, answered := dial(t.Context(), t, l.Addr(), testOptions)
			unanswered := fabrictest.NextRequest(t, l)

			deleted := start(link.delete())
			wantErr(t, fabrictest.Receive(t, failure(l), "failure of the listener"), syscall.ENODEV)
			wantErr(t, fabrictest.Receive(t, failure(wildcard), "failure of the wildcard listener"), syscall.ENODEV)
			wantErr(t, result(t, answered), syscall.ENODEV)
			pending.Close()
			if _, err := unanswered.Open(); err == nil {
				t.Fatal("opened a request on a removed device")
			}
			unanswered.Reject(nil)
			for _, e := range []*end{a, b, c, d} {
				wantErr(t, e.whyDown(), syscall.ENODEV)
				// Neither call may crash.
				_ = e.Post(&fabric.Batch{Sends: []fabric.Send{{Op: fabric.OpRead, Signaled: true}}})
				e.Queue().Poll(&fabric.Poll{Arm: true, Done: make([]fabric.Completion, 4)})
				e.Close()
			}
			check(t, fabrictest.Receive(t, deleted, "end of the removal"))

			_, err := Transport.Listen(wildcard.Addr(), testOptions)
			wantErr(t, err, fabric.ErrUnavailable)
			_, err = Transport.Dial(t.Context(), anyAddr, l.Addr(), testOptions)
			wantErr(t, err, fabric.ErrUnavailable)
			run(t, link.add())
			l = listen(t, l.Addr(), testOptions)
			connect(t, l, l.Addr(), testOptions)
		})
		t.Run("idle", func(t *testing.T) {
			run(t, link.delete())
			run(t, link.add())
			pair(t, false)
		})
	}
	closeDevices(t)
	before.returns(t)
}

// secondLink adds a device of the other kind, on a cable that leads nowhere.
func secondLink(t *testing.T, first softLink) (softLink, netip.Addr) {
	l := softLink{"second", map[string]string{"rxe": "siw", "siw": "rxe"}[first.driver], "second"}
	run(t, "ip link add second type dummy; ip link set second up; ip addr add 198.51.100.1/24 dev second;"+l.add())
	t.Cleanup(func() { run(t, "ip link delete second; while rdma link | grep -q second; do sleep 0.1; done") })
	return l, netip.MustParseAddr("198.51.100.1")
}

func TestMixedDevices(t *testing.T) {
	first := labLink(t)
	_, iwarp := secondLink(t, first)
	roce := deviceAddr(t).Addr()
	if first.driver == "siw" {
		roce, iwarp = iwarp, roce
	}
	tcp, err := net.Listen("tcp", ":0")
	check(t, err)
	defer tcp.Close()
	port := tcp.Addr().(*net.TCPAddr).AddrPort().Port()
	wildcard := netip.AddrPortFrom(netip.IPv6Unspecified(), port)
	_, err = Transport.Listen(wildcard, testOptions)
	wantErr(t, err, syscall.EADDRINUSE)

	l := fabrictest.Listen(t, BesideTCP, wildcard, testOptions)
	connectOver(t, BesideTCP, l, netip.AddrPortFrom(roce, port), testOptions)
	connectOver(t, BesideTCP, l, netip.AddrPortFrom(netip.MustParseAddr("127.0.0.1"), port), testOptions)
	_, err = BesideTCP.Dial(t.Context(), anyAddr, netip.AddrPortFrom(iwarp, port), testOptions)
	wantErr(t, err, fabric.ErrUnavailable)
}

func TestRemovalSparesOtherDevices(t *testing.T) {
	second, addr := secondLink(t, labLink(t))
	l := listen(t, netip.AddrPortFrom(netip.IPv6Unspecified(), 0), testOptions)
	here, there := netip.AddrPortFrom(deviceAddr(t).Addr(), l.Addr().Port()), netip.AddrPortFrom(addr, l.Addr().Port())
	a, b := connect(t, l, here, testOptions)
	c, d := connect(t, l, there, testOptions)
	deleted := start(second.delete())
	for _, e := range []*end{c, d} {
		wantErr(t, e.whyDown(), syscall.ENODEV)
		e.Close()
	}
	check(t, fabrictest.Receive(t, deleted, "end of the removal"))
	a.tell(b, "unharmed")
	connect(t, l, here, testOptions)
}

// A RoCE port takes its MTU from its interface, and the device does not announce
// a change.
func TestPortFollowsItsInterface(t *testing.T) {
	link := labLink(t)
	if link.driver != "rxe" {
		t.Skip("only RoCE has a path MTU")
	}
	a, _ := pair(t, false)
	id := ibverbs.IDOf(a.Endpoint.(*cmEndpoint).id.Handle())
	for _, c := range []struct{ ofInterface, ofPort int }{{1500, 1024}, {9000, 4096}} {
		run(t, fmt.Sprintf("ip link set %s mtu %d", link.netdev, c.ofInterface))
		if port, _ := id.Port(); port.MTU != c.ofPort {
			t.Errorf("%+v: the port is %+v", c, port)
		}
	}
}

// With its SYNs lost, siw's rdma_connect blocks.
func TestCancelWhileUnanswered(t *testing.T) {
	link := labLink(t)
	if link.driver != "siw" {
		t.Skip("only siw connects synchronously")
	}
	before := baseline(t)
	t.Run("work", func(t *testing.T) {
		l := listen(t, deviceAddr(t), testOptions)
		closed := listen(t, deviceAddr(t), testOptions)
		check(t, closed.Close())
		run(t, "tc qdisc add dev lo root netem loss 100%")
		defer run(t, "tc qdisc delete dev lo root")
		ctx, cancel := context.WithCancel(t.Context())
		a, answered := dial(ctx, t, closed.Addr(), testOptions)
		run(t, "until ss -Htn state syn-sent | grep -q .; do sleep 0.1; done")
		cancel()
		wantErr(t, result(t, answered), context.Canceled)
		a.Close()
		ep, err := Transport.Dial(t.Context(), anyAddr, l.Addr(), testOptions) // events still flow
		check(t, err)
		newEnd(t, ep)
		wantNoBlockedThread(t)
		run(t, "! ss -Htn state syn-sent | grep .")
	})
	before.returns(t)
}

// siw closes its listening socket if a TCP client hangs up before it was accepted.
func TestListenerOutlivesAPortScan(t *testing.T) {
	if labLink(t).driver != "siw" {
		t.Skip("only siw has this fault")
	}
	device := deviceAddr(t).Addr()
	for _, ip := range []netip.Addr{device, netip.IPv6Unspecified()} {
		l := listen(t, netip.AddrPortFrom(ip, 0), testOptions)
		addr := netip.AddrPortFrom(device, l.Addr().Port())
		listening := func() bool {
			out, err := exec.Command("ss", "-Htln4", fmt.Sprint("sport = :", addr.Port())).Output()
			check(t, err)
			return len(out) > 0
		}
		for range 2 {
			wantErr(t, scanUntilRefused(addr), syscall.ECONNREFUSED)
			if !eventually(t, listening) {
				t.Fatalf("the listener on %v stayed closed", ip)
			}
			connect(t, l, addr, testOptions)
		}
	}
}

// scanUntilRefused connects to addr and hangs up, over and over, and returns the
// first error.
func scanUntilRefused(addr netip.AddrPort) error {
	for end := time.Now().Add(fabrictest.Patience); time.Now().Before(end); {
		fd, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM, 0)
		if err != nil {
			return err
		}
		err = syscall.Connect(fd, &syscall.SockaddrInet4{Port: int(addr.Port()), Addr: addr.Addr().As4()})
		syscall.Close(fd)
		if err != nil && !errors.Is(err, syscall.EINTR) && !errors.Is(err, syscall.ECONNRESET) {
			return err
		}
	}
	return nil
}
