package rdmanet_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"runtime/pprof"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rdmanet/rdmanet/rdmanet"
)

// usage is what a process holds.
type usage struct {
	conns, queuePairs, pinnedKiB, mappings, descriptors, goroutines int
}

func readFile(t testing.TB, name string) string {
	b, err := os.ReadFile(name)
	must(t, err)
	return string(b)
}

func readUsage(t testing.TB) usage {
	fds, err := os.ReadDir("/proc/self/fd")
	must(t, err)
	u := usage{conns: int(rdmanet.ReadMetrics().Open), descriptors: len(fds), goroutines: runtime.NumGoroutine()}
	u.pinnedKiB, err = strconv.Atoi(regexp.MustCompile(`VmPin:\s*(\d+)`).FindStringSubmatch(readFile(t, "/proc/self/status"))[1])
	must(t, err)
	// Ours are the mappings of a device's queues, and those that a fork does not copy.
	u.mappings = len(regexp.MustCompile(`infiniband|VmFlags:.* dc`).FindAllString(readFile(t, "/proc/self/smaps"), -1))
	if inLab {
		// All of the guest's: the kernel names the thread that made each, not the process.
		u.queuePairs = strings.Count(shell(t, "rdma resource show qp"), " type RC ")
	}
	return u
}

// expectBaseline runs load, and checks that the process then holds no more than
// before, which includes a pair of connections.
func expectBaseline(t *testing.T, tr transport, load func()) {
	time.Sleep(1500 * time.Millisecond) // for the pools to let go of what earlier tests used
	before := readUsage(t)
	if inLab && tr == rdma && min(before.queuePairs, before.pinnedKiB, before.mappings) == 0 {
		t.Fatalf("%+v does not show the connections that are open", before)
	}
	load()
	eventually(t, func() error {
		u := readUsage(t)
		if u.conns > before.conns || u.queuePairs > before.queuePairs || u.pinnedKiB > before.pinnedKiB ||
			u.mappings > before.mappings || u.descriptors > before.descriptors || u.goroutines > before.goroutines {
			var stacks strings.Builder
			must(t, pprof.Lookup("goroutine").WriteTo(&stacks, 1))
			return fmt.Errorf("held %+v before, and %+v after\n%s", before, u, &stacks)
		}
		return nil
	})
}

// serve handles ln's connections until it is closed.
func serve(ln net.Listener, handle func(net.Conn)) {
	for {
		c, err := ln.Accept()
		if err != nil {
			return
		}
		go func() {
			defer c.Close()
			handle(c)
		}()
	}
}

func TestBrokenOffDialsLeakNothing(t *testing.T) {
	betweenProcesses(t, func(t *testing.T, tr transport) {
		tr.pair(t) // what the first connection sets up is part of the baseline
		ln, closed := tr.listen(t, rdmanet.ListenConfig{}), tr.listen(t, rdmanet.ListenConfig{})
		must(t, closed.Close())
		go serve(ln, func(c net.Conn) { _, _ = io.Copy(io.Discard, c) })
		expectBaseline(t, tr, func() {
			var d rdmanet.Dialer
			for i := range scaled(30, 667) {
				_, err := d.Dial(tr.network, closed.Addr().String())
				wantErr(t, err, syscall.ECONNREFUSED)

				start := time.Now()
				c, err := d.Dial(tr.network, ln.Addr().String())
				must(t, err)
				took := time.Since(start)
				must(t, c.Close())

				// Each tenth of a dial gets its turn to be the last.
				ctx, cancel := context.WithTimeout(t.Context(), took*time.Duration(i%10)/10)
				if c, err = d.DialContext(ctx, tr.network, ln.Addr().String()); err == nil {
					must(t, c.Close())
				} else {
					wantOpError(t, err, "dial", context.DeadlineExceeded)
				}
				cancel()
			}
		})
	})
}

func TestKilledClientsLeakNothing(t *testing.T) {
	betweenProcesses(t, func(t *testing.T, tr transport) {
		a, b := tr.pair(t)
		ln := tr.listen(t, rdmanet.ListenConfig{})
		data := make([]byte, 1<<20)
		expectBaseline(t, tr, func() {
			for range scaled(2, 20) {
				// Patience is for one round, not for all of a soak's.
				deadline := time.Now().Add(patience)
				must(t, a.SetDeadline(deadline))
				must(t, b.SetDeadline(deadline))
				var kill []*exec.Cmd
				var waits []func() error
				for range scaled(3, 10) {
					kill = append(kill, tr.spawn(t, ln, "echo", 0))
					c := accept(t, ln)
					waits = append(waits, start(t, func() error {
						defer c.Close()
						for {
							if _, err := c.Write(data); err != nil {
								return err
							}
						}
					}))
				}
				for i, cmd := range kill {
					must(t, cmd.Process.Kill())
					wantOpError(t, waits[i](), "write", syscall.ECONNRESET)
					_ = cmd.Wait()
					exchange(t, a, b)
				}
			}
		})
	})
}

// stop stops a process, and returns once all of its threads have.
func stop(t *testing.T, cmd *exec.Cmd) {
	must(t, cmd.Process.Signal(syscall.SIGSTOP))
	var status syscall.WaitStatus
	if _, err := syscall.Wait4(cmd.Process.Pid, &status, syscall.WUNTRACED, nil); err != nil || !status.Stopped() {
		t.Fatalf("status %v, %v", status, err)
	}
}

func TestStoppedPeerIsNotDead(t *testing.T) {
	betweenProcesses(t, func(t *testing.T, tr transport) {
		// The quick run's probes give up after a second, and the soak's after five.
		cfg := rdmanet.Config{KeepAlive: 100 * time.Millisecond, AckTimeout: 100 * time.Millisecond}
		if soak {
			cfg = peerConfig
		}
		ln := tr.listen(t, rdmanet.ListenConfig{Config: cfg})
		peer := tr.spawn(t, ln, "echo", 0)
		c, data := accept(t, ln), pattern(2<<20)
		stop(t, peer)
		wait := startWrite(t, c, data)
		time.Sleep(time.Duration(scaled(3, 20)) * time.Second)
		must(t, peer.Process.Signal(syscall.SIGCONT))
		expect(t, c, data)
		must(t, wait())
	})
}

func TestReadFromAStoppedOwner(t *testing.T) {
	if rdmaAddr == "" {
		t.Skip("only a device serves reads without the process; set RDMANET_TEST_ADDR")
	}
	ln := rdma.listen(t, rdmanet.ListenConfig{Config: peerConfig})
	owner := rdma.spawn(t, ln, "export", 1<<20)
	remote := importNext(t, accept(t, ln).(*rdmanet.Conn))
	stop(t, owner)
	expect(t, io.NewSectionReader(remote, 0, remote.Size()), pattern(1<<20))
}

func TestPeerThatIsNotRDMAnet(t *testing.T) {
	ln := tcp.listen(t, rdmanet.ListenConfig{})
	go serve(ln, func(c net.Conn) {
		_, _ = io.WriteString(c, "SSH-2.0-\x1b[2JOpenSSH_9.2\r\n")
		_, _ = io.Copy(io.Discard, c)
	})
	_, err := rdmanet.DialTimeout("soft", ln.Addr().String(), patience)
	if err == nil || errors.Is(err, context.DeadlineExceeded) || !strings.Contains(err.Error(), "iWARP") || strings.Contains(err.Error(), "\x1b") {
		t.Errorf("got %q", err)
	}
}

// The dialer asks for a loopback address, and the listener sees another.
func TestSoftThroughAPortForward(t *testing.T) {
	ln := listen(t, rdmanet.ListenConfig{}, "soft", "127.0.0.2:0")
	front := tcp.listen(t, rdmanet.ListenConfig{})
	go serve(front, func(c net.Conn) {
		if back, err := net.Dial("tcp", ln.Addr().String()); err == nil {
			defer back.Close()
			go func() { _, _ = io.Copy(c, back) }()
			_, _ = io.Copy(back, c)
		}
	})
	exchange(t, dial(t, rdmanet.Dialer{}, "soft", front.Addr().String()), accept(t, ln))
}

func TestSoftTalksToAnIWARPDevice(t *testing.T) {
	if rdmaAddr == "" || !rdma.isIWARP(t) {
		t.Skip("RDMANET_TEST_ADDR does not name an iWARP device")
	}
	for _, networks := range [][2]string{{"soft", "rdma"}, {"rdma", "soft"}} {
		ln := listen(t, rdmanet.ListenConfig{Config: peerConfig}, networks[0], net.JoinHostPort(rdmaAddr, "0"))
		client, server := dial(t, rdmanet.Dialer{Config: peerConfig}, networks[1], ln.Addr().String()), accept(t, ln)
		exchange(t, server, client)
		s := &share{owner: server.(*rdmanet.Conn), user: client.(*rdmanet.Conn), region: newRegion(t, 1<<20)}
		s.export(t, allRights)
		_, err := s.remote.WriteAt(pattern(1<<20), 0)
		must(t, err)
		expect(t, io.NewSectionReader(s.remote, 0, 1<<20), pattern(1<<20))
		_, err = s.remote.FetchAdd(t.Context(), 0, 1)
		wantErr(t, err, errors.ErrUnsupported)

		wait := start(t, func() error {
			_, err := client.Write(pattern(4 << 20))
			return errors.Join(err, client.Close())
		})
		expect(t, server, pattern(4<<20))
		expectEOF(t, server)
		must(t, wait())
	}
}
