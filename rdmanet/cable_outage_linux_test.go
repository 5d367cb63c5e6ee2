package rdmanet_test

import (
	"io"
	"net"
	"testing"
	"time"

	"github.com/rdmanet/rdmanet/rdmanet"
)

// These tests run in two guests, as those of cable_linux_test.go do. The first converses, the
// second echoes, and the connection must outlive what they do to the hardware.

// throughOutage runs inflict in both guests, under a running transfer on the named network.
// inflict calls step when this guest has changed something, with the path that must follow.
func (c *cable) throughOutage(network string, inflict func(step func(path string))) {
	var conn net.Conn
	if c.listens {
		ln := listen(c, rdmanet.ListenConfig{}, network, c.address(""))
		c.meet()
		conn = accept(c, ln)
	} else {
		defer rdmanet.SetHeadStart(patience)()
		c.meet()
		conn = dial(c, rdmanet.Dialer{}, network, c.address(c.peerIP))
	}
	must(c, conn.SetDeadline(time.Now().Add(5*patience)))
	ours, flows := conn.(*rdmanet.Conn), func() {}
	var end func()
	if c.listens {
		talk := converse(c, conn)
		flows, end = talk.flows, func() { talk.end(); must(c, ours.Shutdown(testContext(c))) }
	} else {
		echoed := start(c, func() error { _, err := io.Copy(conn, conn); return err })
		end = func() { must(c, echoed()); must(c, conn.Close()) }
	}
	c.meet()
	inflict(func(path string) {
		c.meet()
		if awaitPath(c, ours, path, 0); path != "" {
			flows()
		}
		c.meet()
	})
	end()
	c.Logf("%+v", ours.Stats())
	c.meet()
}

func TestCablePulledAndPutBack(t *testing.T) {
	c, device := onCable(t), "rxe0"
	if rdma.isIWARP(t) {
		device = "siw0"
	}
	c.throughOutage(rdmaNetwork, func(step func(string)) {
		c.setCable("loss 100%")
		switch {
		case !onRDMACM: // the guests meet over another cable
			step("tcp")
		case rdma.isIWARP(t): // whose TCP waits for longer than this test
			time.Sleep(5 * time.Second)
		default:
			step("")
		}
		time.Sleep(time.Duration(scaled(1, 20)) * time.Second)
		c.setCable(soundCable)
		step(device)
	})
}

func TestCableOutlivesItsDevice(t *testing.T) {
	c := onCable(t)
	network := rdmaNetwork
	if rdma.isIWARP(t) {
		t.Skip("neither auto nor verbs uses an iWARP device")
	} else if onRDMACM {
		network = "auto"
	}
	c.throughOutage(network, func(step func(string)) {
		for _, here := range []bool{c.listens, !c.listens} {
			if here {
				shell(t, "timeout 30 rdma link delete rxe0")
			}
			step("tcp")
			if here {
				shell(t, "rdma link add rxe0 type rxe netdev eth0")
			}
			step("rxe0")
		}
	})
}
