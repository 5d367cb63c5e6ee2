//go:build linux

package hca

import (
	"maps"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/rdmanet/rdmanet/internal/transport/fabrictest"
)

// closeDevices waits until no device is open, and lets none linger.
func closeDevices(t *testing.T) {
	t.Helper()
	leases.mu.Lock()
	open := slices.Collect(maps.Values(leases.byContext))
	leases.mu.Unlock()
	for _, l := range open {
		l.stopLingering()
		fabrictest.Receive(t, l.closed, "close of the device")
	}
}

// setLingerTime changes lingerTime until the test ends.
func setLingerTime(t *testing.T, d time.Duration) {
	swap := func() {
		leases.mu.Lock()
		defer leases.mu.Unlock()
		lingerTime, d = d, lingerTime
	}
	swap()
	t.Cleanup(func() {
		swap()
		closeDevices(t)
	})
}

// visitDevice makes and closes an endpoint, and returns the device that it had.
func visitDevice(t *testing.T) *device {
	e := unconnected(t, testOptions)
	defer e.Close()
	return e.Endpoint.(*cmEndpoint).device
}

func TestDeviceOutlivesItsLastEndpoint(t *testing.T) {
	freshDevice(t, 2)
	setLingerTime(t, time.Hour)
	if first, second := visitDevice(t), visitDevice(t); first != second {
		t.Error("the device was opened twice")
	}
}

func TestIdleDeviceCloses(t *testing.T) {
	freshDevice(t, 2)
	fabrictest.Receive(t, visitDevice(t).lease.closed, "close of the device")
}

func TestFailedDeviceDoesNotLinger(t *testing.T) {
	freshDevice(t, 2)
	setLingerTime(t, time.Hour)
	d := visitDevice(t)
	d.fail(syscall.EIO)
	fabrictest.Receive(t, d.lease.closed, "close of the device")
	pair(t, false)
}

func TestEndpointsRaceWithTheClose(t *testing.T) {
	freshDevice(t, 2)
	setLingerTime(t, 0)
	for range 100 {
		visitDevice(t)
	}
	pair(t, false)
}
