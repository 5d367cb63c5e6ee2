package cm

import (
	"net/netip"

	"github.com/rdmanet/rdmanet/internal/os/ibverbs"
)

// A Device is an RDMA device that the kernel knows. This process may still be
// unable to use it; [Available] tells.
type Device struct {
	Name  string // such as mlx5_0
	IWARP bool   // whether it speaks iWARP, and so shares TCP's port numbers
	Ports []Port

	reliable     bool     // whether it has reliable connections (RC), which rdma_cm needs
	nodes        []string // its /dev/infiniband/uverbsN
	driver       ibverbs.Driver
	zeroGUID     bool   // its node GUID is zero
	siwInterface string // the one that a device of siw was made on, if the kernel tells
}

// A Port is one of a device's links.
type Port struct {
	Number    int    // from 1
	Transport string // InfiniBand, RoCE, iWARP or other
	Active    bool   // whether it can carry traffic
	State     string // in the kernel's words: ACTIVE, DOWN, INIT and so on
	Rate      int64  // bits per second, or 0 if unknown

	// Interfaces names the port's network interfaces in this network namespace.
	Interfaces []string

	// Addrs holds the IP addresses on them that rdma_cm can use. Link-local IPv6
	// addresses come last, and have their interface's name as their zone.
	Addrs []netip.Addr
}

// The values of Port.Transport.
const (
	transportInfiniBand = "InfiniBand"
	transportRoCE       = "RoCE"
	transportIWARP      = "iWARP"
	transportOther      = "other"
)

// Devices lists this host's RDMA devices by name. To have none is not an error.
// It needs neither cgo nor the RDMA libraries. Each call asks the kernel afresh,
// which can take milliseconds for each port.
func Devices() ([]Device, error) { return readDevices() }

// Counters returns the traffic and error counters of the port with that number,
// under the driver's names for them. Some drivers have none. It is slow on a
// NIC, where each counter may be a request to the firmware.
func (d Device) Counters(port int) (map[string]uint64, error) { return readCounters(d.Name, port) }
