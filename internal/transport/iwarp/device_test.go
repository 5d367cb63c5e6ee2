package iwarp

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"syscall"
	"testing"

	"github.com/rdmanet/rdmanet/internal/transport/fabric"
	"github.com/rdmanet/rdmanet/internal/transport/fabrictest"
	"github.com/rdmanet/rdmanet/internal/transport/hca"
)

// startDevices starts the goroutines that hca keeps for the life of the process,
// so that they do not count as leaks. deviceAddr reports any failure.
func startDevices() {
	if ip, err := netip.ParseAddr(os.Getenv("RDMANET_TEST_ADDR")); err == nil {
		if l, err := hca.Transport.Listen(netip.AddrPortFrom(ip, 0), options); err == nil {
			l.Close()
		}
	}
}

// deviceAddr returns this host's address on an iWARP device, or skips the test.
func deviceAddr(t *testing.T) netip.AddrPort {
	t.Helper()
	name := os.Getenv("RDMANET_TEST_ADDR")
	if name == "" {
		t.Skip("set RDMANET_TEST_ADDR to a local address on an iWARP device")
	}
	ip, err := netip.ParseAddr(name)
	check(t, err)
	addr := netip.AddrPortFrom(ip, 0)

	if l, err := hca.BesideTCP.Listen(addr, options); err == nil {
		l.Close()
		t.Skip("the device at RDMANET_TEST_ADDR is not iWARP")
	}
	return addr
}

// eachRole runs test with each end as the dialer and each choice of ours.
// connect returns a new connection's ends: the dialer's first.
func eachRole(t *testing.T, test func(t *testing.T, connect func() (dialer, acceptor *peer))) {
	addr := deviceAddr(t)
	run := func(name string, dialing, listening fabric.Transport) {
		t.Run(name, func(t *testing.T) {
			l := fabrictest.Listen(t, listening, addr, options)
			test(t, func() (_, _ *peer) { return join(t, dialing, l.Addr(), l) })
		})
	}
	for _, crc := range []bool{false, true} {
		run(fmt.Sprintf("device dials, crc %v", crc), hca.Transport, Provider{CRC: crc})
		for _, rtr := range []RTR{0, RTRWrite, RTRRead, RTRWrite | RTRRead} {
			run(fmt.Sprintf("device accepts, crc %v, rtr %x", crc, rtr), Provider{CRC: crc, RTR: rtr}, hca.Transport)
		}
	}
}

func TestDeviceTransfer(t *testing.T) {
	eachRole(t, func(t *testing.T, connect func() (_, _ *peer)) {
		a, b := connect()
		transfer(t, a, b, 2<<20+1)
		transfer(t, b, a, 2<<20+1)
		a.Stop()
		if err := await(t, b.Down); !errors.Is(err, fabric.ErrDisconnected) {
			t.Errorf("down(%v)", err)
		}
	})
}

// The first frame follows the reply as closely as it can, and nothing follows it.
func TestDeviceHearsTheFirstFrame(t *testing.T) {
	addr := deviceAddr(t)
	l := fabrictest.Listen(t, hca.Transport, addr, options)
	for range 50 {
		a := dial(t, Transport, l.Addr())
		a.Send(fabric.Send{Op: fabric.OpRead, Signaled: true})
		done := a.StartHandshake(t.Context(), "")
		b := accept(t, l)
		check(t, await(t, done).Err)
		a.Expect(0)
		a.Stop()
		b.Stop()
	}
}

func TestDeviceRefusesABadKey(t *testing.T) {
	l := fabrictest.Listen(t, hca.Transport, deviceAddr(t), options)
	for _, op := range []fabric.Op{fabric.OpWrite, fabric.OpRead} {
		a, _ := join(t, Transport, l.Addr(), l)
		a.Send(fabric.Send{Op: op, Signaled: true, Buf: []byte("x"), RemoteKey: 0x12345678})
		err := await(t, a.Down)
		if !errors.Is(err, syscall.ECONNRESET) {
			t.Errorf("down(%v)", err)
		}
		t.Log(err)
	}
}
