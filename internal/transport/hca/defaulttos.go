package hca

import (
	"context"
	"fmt"
	"net/netip"
	"os"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/rdmanet/rdmanet/cm"
	"github.com/rdmanet/rdmanet/internal/os/ibverbs"
	"github.com/rdmanet/rdmanet/internal/os/sockets"
)

// An administrator gives a RoCE port a default_roce_tos, which usually selects the fabric's
// lossless class. rdma_cm applies it to its own connections, and this file finds it for the others.

// defaultTOSLife is how long a value is kept, since no event announces a new one.
const defaultTOSLife = 30 * time.Second

// rdmaCMSettings is rdma_cm's folder in configfs.
var rdmaCMSettings = "/sys/kernel/config/rdma_cm"

// A defaultTOS keeps the values of one device's ports.
type defaultTOS struct {
	mu     sync.Mutex // guards byPort; held during a look-up, so that one serves a burst of dials
	byPort map[uint8]foundTOS
}

type foundTOS struct {
	tos uint8
	at  time.Time
}

// of returns the value for a port, or zero if it cannot be found.
func (d *defaultTOS) of(at Place) uint8 {
	d.mu.Lock()
	defer d.mu.Unlock()
	if found, ok := d.byPort[at.Port]; ok && time.Since(found.at) < defaultTOSLife {
		return found.tos
	}
	tos, err := tosOfARoute(at)
	if sockets.IsShortage(err) { // that may pass, so the answer is not kept
		return tosInConfigFS(at)
	}
	if err != nil {
		tos = tosInConfigFS(at)
	}
	if d.byPort == nil {
		d.byPort = map[uint8]foundTOS{}
	}
	d.byPort[at.Port] = foundTOS{tos, time.Now()}
	return tos
}

// tosOfARoute asks rdma_cm for a route from the port to itself, which sends no packet.
func tosOfARoute(at Place) (uint8, error) {
	id, err := cm.Resolve(context.Background(), netip.AddrPortFrom(at.IP, 0), netip.AddrPortFrom(at.IP, 1), cm.Options{})
	if err != nil {
		return 0, err
	}
	defer id.Close()
	raw := ibverbs.IDOf(id.Handle())
	path, ok := raw.Path()
	if !ok || id.Device() != at.Device || raw.PortNumber() != at.Port {
		return 0, fmt.Errorf("rdma_cm does not find %s/%d at %v", at.Device, at.Port, at.IP)
	}
	return path.TrafficClass, nil
}

// tosInConfigFS is the second choice, because the kernel keeps the value after the device's
// folder has been removed, and a container does not usually see configfs.
func tosInConfigFS(at Place) uint8 {
	text, _ := os.ReadFile(fmt.Sprintf("%s/%s/ports/%d/default_roce_tos", rdmaCMSettings, at.Device, at.Port))
	tos, _ := strconv.ParseUint(strings.TrimSpace(string(text)), 10, 8) // 0 is the kernel's default
	return uint8(tos)
}
