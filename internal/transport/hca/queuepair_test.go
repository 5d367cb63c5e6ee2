//go:build linux

package hca

import (
	"net/netip"
	"syscall"
	"testing"

	"github.com/rdmanet/rdmanet/internal/os/ibverbs"
)

// firstPort returns the port of the device under test, once that has been closed.
func firstPort(t *testing.T) Place {
	d := visitDevice(t)
	if d.IWARP() {
		t.Skip("only rdma_cm can connect on iWARP")
	}
	closeDevices(t)
	return Place{Device: d.Name(), Port: 1, IP: deviceAddr(t).Addr()}
}

func openQueuePair(t *testing.T, at Place) *QueuePair {
	q, err := OpenQueuePair(at, testOptions)
	check(t, err)
	t.Cleanup(func() {
		q.Stop()
		q.Close()
	})
	return q
}

func TestQueuePairSharesTheDeviceWithRDMACM(t *testing.T) {
	q := openQueuePair(t, firstPort(t))
	if visitDevice(t) != q.device {
		t.Error("rdma_cm's endpoint has a device of its own")
	}
}

func TestQueuePairOpensTheDeviceItself(t *testing.T) {
	at := firstPort(t)
	at.IP = netip.Addr{}
	t.Cleanup(func() { closeDevices(t) })
	a, b := openQueuePair(t, at), openQueuePair(t, at)
	if a.device != b.device || a.Number() == b.Number() {
		t.Errorf("queue pairs %d and %d are on %p and %p", a.Number(), b.Number(), a.device, b.device)
	}
	at.Port = 9
	_, err := OpenQueuePair(at, testOptions)
	wantErr(t, err, syscall.ENETDOWN)
	at.Device = "absent0"
	_, err = OpenQueuePair(at, testOptions)
	wantErr(t, err, syscall.ENODEV)
}

// On mlx5 a queue pair is made by the provider's extended call, which rxe has too.
func TestQueuePairWithAListOfOperations(t *testing.T) {
	at := firstPort(t)
	t.Cleanup(func() { closeDevices(t) })
	first := openQueuePair(t, at)
	if first.device.Limits.Driver != ibverbs.RXE {
		t.Skip("this test needs rxe")
	}
	first.device.Limits.Driver = ibverbs.MLX5
	qp, err := first.device.NewQP(ibverbs.ID{}, first.domain.pd, first.room.cq.CQ, 1, 1)
	first.device.Limits.Driver = ibverbs.RXE
	check(t, err)
	defer qp.Destroy()
	if qp.MaxInline != first.qp.MaxInline { // without the list, mlx5 asks for less
		t.Errorf("%d bytes go inline, not %d", qp.MaxInline, first.qp.MaxInline)
	}
}
