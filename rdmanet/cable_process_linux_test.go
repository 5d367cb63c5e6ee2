package rdmanet_test

import (
	"bytes"
	"io"
	"net"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rdmanet/rdmanet/rdmanet"
)

// These tests run in two guests, as those of cable_linux_test.go do.

// spawn has the second guest start a process that plays a role. The first gets the
// connection to it, and the second the process.
func (c *cable) spawn(cfg rdmanet.Config, role string, arg int) (net.Conn, *exec.Cmd) {
	if !c.listens {
		c.meet()
		return nil, spawn(c, rdmaNetwork+"://"+c.address(c.peerIP), role, arg)
	}
	ln := listen(c, rdmanet.ListenConfig{Config: cfg}, rdmaNetwork, c.address(""))
	defer ln.Close()
	c.meet()
	return accept(c, ln), nil
}

// Without probes and without writes, only the peer's host can report the death.
func TestCableKilledPeer(t *testing.T) {
	c := onCable(t)
	conn, peer := c.spawn(rdmanet.Config{KeepAlive: -1}, "echo", 0)
	if c.listens {
		write(t, conn, pattern(10_000))
		expect(t, conn, pattern(10_000))
	}
	if c.meet(); c.listens {
		wantOpError(t, startRead(t, conn)(), "read", syscall.ECONNRESET)
	} else {
		must(t, peer.Process.Kill())
	}
	c.meet()
}

func TestCableRemoteMemory(t *testing.T) {
	c := onCable(t)
	conn, peer := c.spawn(peerConfig, "export", 1<<20)
	if c.listens {
		remote := importNext(t, conn.(*rdmanet.Conn))
		expect(t, io.NewSectionReader(remote, 0, remote.Size()), pattern(1<<20))
		must(t, conn.Close())
	} else {
		must(t, peer.Wait())
	}
	c.meet()
}

// The peer exits as soon as it has read EOF. On verbs the end of its TCP connection then
// overtakes what its device has sent, which here takes longer than the least grace.
func TestCableExitOvertakesTheFabric(t *testing.T) {
	c := onVerbsCable(t)
	c.damage("delay 150ms")
	conn, peer := c.spawn(rdmanet.Config{}, "drain", 0)
	if c.listens {
		must(t, conn.(halfCloser).SetLinger(int(patience/time.Second)))
		write(t, conn, pattern(5000))
		must(t, conn.Close())
	} else {
		must(t, peer.Wait())
	}

	conn, peer = c.spawn(rdmanet.Config{}, "write", 20_000)
	if c.listens {
		got, err := io.ReadAll(conn)
		if must(t, err); !bytes.Equal(got, pattern(20_000)) {
			t.Errorf("got %d bytes", len(got))
		}
	} else {
		must(t, peer.Wait())
	}
}

func onVerbsCable(t *testing.T) *cable {
	if rdmaNetwork != "verbs" {
		t.Skip("this test is for verbs; scripts/lab/cases/verbs runs it")
	}
	return onCable(t)
}

// Each guest gets a second device, on the cable over which they meet.
func TestCableSpreadsOverDevices(t *testing.T) {
	c := onVerbsCable(t)
	shell(t, "rdma link add rxe1 type rxe netdev eth1")
	defer shell(t, "timeout 30 rdma link delete rxe1")
	c.meet()
	used := map[string]int{}
	for range 4 {
		conn := c.connect(rdmanet.Config{})
		used[rdmanet.InfoOf(conn).Device]++
		defer c.swap(conn, 10_000)
	}
	if used["rxe0"] == 0 || used["rxe1"] == 0 {
		t.Errorf("the connections are on %v", used)
	}
	conn := c.connect(rdmanet.Config{Device: "rxe1:1"})
	if c.swap(conn, 10_000); rdmanet.InfoOf(conn).Device != "rxe1" {
		t.Errorf("Config.Device gave %+v", rdmanet.InfoOf(conn))
	}
}

// This test comes last, since later dials of the process avoid the paths that have failed in it.
func TestCableDialOverACutFabricNamesBothPorts(t *testing.T) {
	c := onVerbsCable(t)
	if c.listens {
		listen(t, rdmanet.ListenConfig{}, "verbs", c.address(""))
	}
	if c.damage("loss 100%"); c.listens {
		return
	}
	d := rdmanet.Dialer{Config: rdmanet.Config{AckTimeout: 50 * time.Millisecond}}
	_, err := d.Dial("verbs", c.address(c.peerIP))
	wantErr(t, err, syscall.EHOSTUNREACH)
	want := "between this host's rxe0/1 (RoCE v2, " + os.Getenv("SELF") + ") and the peer's rxe0/1 (RoCE v2, " + c.peer + ")"
	if t.Log(err); !strings.Contains(err.Error(), want) {
		t.Errorf("that lacks %q", want)
	}
}
