//go:build linux

package hca

import (
	"net/netip"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/rdmanet/rdmanet/internal/os/ibverbs"
)

// With MODELNIC_ROCE_TOS, the model refuses to connect a queue pair in another traffic class.
func TestQueuePairTakesTheDefaultTOS(t *testing.T) {
	needProfile(t)
	t.Setenv("MODELNIC_ROCE_TOS", "104")
	connect := func(t *testing.T, at Place, class uint8) error {
		t.Cleanup(func() { closeDevices(t) })
		q := openQueuePair(t, at)
		return q.Connect(ibverbs.Connection{
			RemoteQP: q.Number(), MTU: 1024, ReadDepth: 1, AckTimeout: testOptions.AckTimeout,
			Port: at.Port, GRH: true, RemoteGID: deviceAddr(t).Addr().As16(), TrafficClass: class,
		})
	}
	t.Run("from rdma_cm", func(t *testing.T) { check(t, connect(t, firstPort(t), 0)) })
	t.Run("unless it has its own", func(t *testing.T) { wantErr(t, connect(t, firstPort(t), 8), syscall.EINVAL) })
	t.Run("from configfs", func(t *testing.T) {
		at := firstPort(t)
		at.IP = netip.Addr{}
		defer func(before string) { rdmaCMSettings = before }(rdmaCMSettings)
		rdmaCMSettings = t.TempDir()
		port := filepath.Join(rdmaCMSettings, at.Device, "ports/1")
		check(t, os.MkdirAll(port, 0o700))
		check(t, os.WriteFile(filepath.Join(port, "default_roce_tos"), []byte("104\n"), 0o600))
		check(t, connect(t, at, 0))
	})
}
