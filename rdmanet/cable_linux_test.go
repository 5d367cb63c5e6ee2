package rdmanet_test

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rdmanet/rdmanet/rdmanet"
)

// These tests run in both guests of a two-guest lab at once, and damage the
// cable between them. The first guest listens.

// A cable is one guest's view of a test.
type cable struct {
	*testing.T
	listens  bool
	peer     string
	peerIP   string // what the second guest dials
	meetings int
}

var cablePort = 7000

func onCable(t *testing.T) *cable {
	if !inLab || os.Getenv("PEER") == os.Getenv("SELF") {
		t.Skip("this test needs two lab guests; scripts/test runs it in them")
	}
	cablePort++
	c := &cable{T: t, listens: os.Getenv("SELF") < os.Getenv("PEER"), peer: os.Getenv("PEER"), peerIP: os.Getenv("PEER")}
	if !onRDMACM { // the guests meet over a cable that has no RDMA device; see scripts/lab/cases/verbs
		c.peerIP = "198.51.100.1"
	}
	c.meet()
	return c
}

// meet waits until the other guest has got as far, through their shared folder.
func (c *cable) meet() {
	c.Helper()
	c.meetings++
	mark := func(guest string) string {
		return filepath.Join(os.Getenv("OUT"), fmt.Sprint(rdmaNetwork, "-", c.Name(), "-", c.meetings, "-", guest))
	}
	must(c, os.WriteFile(mark(os.Getenv("SELF")), nil, 0o644))
	eventually(c, func() error { _, err := os.Stat(mark(c.peer)); return err })
}

func (c *cable) address(host string) string { return net.JoinHostPort(host, fmt.Sprint(cablePort)) }

// connect returns this guest's end of a new connection.
func (c *cable) connect(cfg rdmanet.Config) net.Conn {
	defer c.meet()
	if !c.listens {
		c.meet()
		return dial(c, rdmanet.Dialer{Config: cfg}, rdmaNetwork, c.address(c.peerIP))
	}
	ln := listen(c, rdmanet.ListenConfig{Config: cfg}, rdmaNetwork, c.address(""))
	defer ln.Close()
	c.meet()
	return accept(c, ln)
}

// setCable sets the netem discipline on this guest's end of the cable. It stays there, since
// a packet that is sent while it is removed gives an error. rxe then fails the sending queue
// pair, and if that is the connection manager's, the device makes no more connections.
func (c *cable) setCable(how string) {
	shell(c, "tc qdisc replace dev eth0 root netem limit 100000 "+how)
}

const soundCable = "loss 0% delay 0ms"

// damage is setCable in both guests, until the test ends.
func (c *cable) damage(how string) {
	c.setCable(how)
	c.Cleanup(func() {
		c.meet()
		c.setCable(soundCable)
		shell(c, "ip neigh flush all")
	})
	c.meet()
}

func TestCableLoopbackListenerRefusesAnotherHost(t *testing.T) {
	c := onCable(t)
	if c.listens {
		listen(t, rdmanet.ListenConfig{}, rdmaNetwork, c.address("127.0.0.1"))
	}
	c.meet()
	if !c.listens {
		_, err := rdmanet.DialTimeout(rdmaNetwork, c.address(c.peerIP), patience)
		wantErr(t, err, syscall.ECONNREFUSED)
	}
	c.meet()
}

func TestCableIPv6(t *testing.T) {
	c := onCable(t)
	if c.peerIP = "2001:db8::1"; !onRDMACM {
		c.peerIP = "2001:db8:1::1"
	}
	conn := c.connect(rdmanet.Config{})
	if c.swap(conn, 100_000); conn.RemoteAddr().(*net.TCPAddr).IP.To4() != nil {
		t.Errorf("the peer is %v", conn.RemoteAddr())
	}
}

// swap sends size bytes each way, and shuts down.
func (c *cable) swap(conn net.Conn, size int) {
	must(c, conn.SetDeadline(time.Now().Add(3*patience)))
	wait := startWrite(c, conn, pattern(size))
	expect(c, conn, pattern(size))
	must(c, wait())
	must(c, conn.(*rdmanet.Conn).Shutdown(testContext(c)))
}

func TestCableLossAndDelay(t *testing.T) {
	c := onCable(t)
	c.damage("loss 1% delay 5ms")
	c.swap(c.connect(rdmanet.Config{}), scaled(1<<20, 16<<20))
}

func TestCableCutIsNoticed(t *testing.T) {
	c := onCable(t)
	cfg := rdmanet.Config{KeepAlive: 2 * time.Second, OutageTimeout: -1}
	idle, full := c.connect(cfg), c.connect(cfg)
	waits := []func() error{startRead(t, idle), startWrite(t, full, make([]byte, 64<<20))}
	if !c.listens { // its Read blocks, beside a Write that has filled the window
		waits = append(waits, startRead(t, c.connectFull(cfg)))
	} else {
		c.connect(cfg)
	}
	time.Sleep(time.Second)
	c.meet()
	c.damage("loss 100%")
	cut := time.Now()
	for _, wait := range waits {
		if err := wait(); !errors.Is(err, syscall.ETIMEDOUT) || os.IsTimeout(err) {
			t.Errorf("a blocked call gave %v", err)
		}
	}
	took := time.Since(cut)
	if t.Logf("noticed after %v", took); took > 10*time.Second {
		t.Error("that is later than promised")
	}
}

func (c *cable) connectFull(cfg rdmanet.Config) net.Conn {
	conn := c.connect(cfg)
	startWrite(c, conn, make([]byte, 64<<20))
	return conn
}

func TestCableServerCloseWithADeadHost(t *testing.T) {
	const clients = 100
	c := onCable(t)
	if !c.listens {
		c.meet()
		for range clients {
			dial(t, rdmanet.Dialer{}, rdmaNetwork, c.address(c.peerIP))
		}
		c.meet()
		c.damage("loss 100%")
		return
	}
	arrived := make(chan struct{}, clients)
	server := http.Server{ConnState: func(_ net.Conn, state http.ConnState) {
		if state == http.StateNew {
			arrived <- struct{}{}
		}
	}}
	ln := listen(t, rdmanet.ListenConfig{}, rdmaNetwork, c.address(""))
	served := start(t, func() error { return server.Serve(ln) })
	c.meet()
	for range clients {
		must(t, start(t, func() error { <-arrived; return nil })())
	}
	c.meet()
	c.damage("loss 100%")
	began := time.Now()
	must(t, server.Close())
	took := time.Since(began)
	if t.Logf("Close took %v", took); took > 5*time.Second {
		t.Error("that is longer than promised")
	}
	wantErr(t, served(), http.ErrServerClosed)
}

// With rdma_cm on RoCE the dialer's link sets the MTU, so only one direction can work.
func TestCableMTUMismatch(t *testing.T) {
	c := onCable(t)
	if rdma.isIWARP(t) {
		defer c.withMTU(1500, c.listens)()
		c.swap(c.connect(rdmanet.Config{}), 1<<20)
		return
	}
	restore := c.withMTU(1500, !c.listens)
	c.swap(c.connect(rdmanet.Config{}), 1<<20)
	restore()

	defer c.withMTU(1500, c.listens)()
	if !onRDMACM {
		c.swap(c.connect(rdmanet.Config{}), 1<<20)
		return
	}
	if c.listens {
		listen(t, rdmanet.ListenConfig{}, rdmaNetwork, c.address(""))
	}
	if c.meet(); !c.listens {
		_, err := rdmanet.DialTimeout(rdmaNetwork, c.address(c.peerIP), patience)
		if wantErr(t, err, syscall.ECONNREFUSED); !strings.Contains(err.Error(), "MTU") {
			t.Errorf("%v gives no hint", err)
		}
	}
}

// withMTU sets the MTU of the guest for which here is true.
func (c *cable) withMTU(mtu int, here bool) (restore func()) {
	if here {
		shell(c, fmt.Sprint("ip link set eth0 mtu ", mtu))
	}
	c.meet()
	return func() {
		c.meet()
		shell(c, "ip link set eth0 mtu 9000")
		c.meet()
	}
}
