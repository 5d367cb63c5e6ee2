package ibverbs

import (
	"math/bits"
	"os"
	"strconv"
	"strings"
)

// A Driver is a family of devices, as far as this package must tell them apart.
type Driver int

// The drivers.
const (
	OtherDriver Driver = iota
	MLX5               // NVIDIA's ConnectX cards; the older mlx4 is taken for it too
	IRDMA              // Intel's E810 and X722
	ERDMA              // Alibaba Cloud's
	RXE                // the kernel's software RoCE
	SIW                // the kernel's software iWARP, which has faults of its own
	MANA               // Microsoft Azure's
	BNXT               // Broadcom's NetXtreme cards, whose driver is bnxt_re
	Model              // scripts/modelnic without a profile
)

var driverNames = [...]string{
	OtherDriver: "unknown", MLX5: "mlx5", IRDMA: "irdma", ERDMA: "erdma", RXE: "rxe", SIW: "siw", MANA: "mana", BNXT: "bnxt_re", Model: "model",
}

// String returns the name of the driver's provider.
func (d Driver) String() string { return driverNames[d] }

// DriverOf returns the driver for a vendor ID, from ibv_query_device or from PCI.
func DriverOf(vendor uint32) Driver {
	switch vendor {
	case 0x02c9, 0x15b3:
		return MLX5
	case 0x8086:
		return IRDMA
	case 0x1ded:
		return ERDMA
	case 0xffffff:
		return RXE
	case 0x626d74:
		return SIW
	case 0x1414:
		return MANA
	case 0x14e4:
		return BNXT
	case 0x020000:
		return Model
	}
	return OtherDriver
}

// DriverOnPCI returns the driver for the vendor of the device whose folder in sysfs is dir.
func DriverOnPCI(dir string) Driver {
	text, _ := os.ReadFile(dir + "/device/vendor")
	vendor, _ := strconv.ParseUint(strings.TrimSpace(string(text)), 0, 32) // 0 is no vendor's
	return DriverOf(uint32(vendor))
}

// ShrinksCQs reports whether a completion queue may be resized to what its live queue
// pairs need. Completions of destroyed ones must then take no room: mlx5 removes them,
// and irdma leaves them in the old buffer, which it frees when a poll next finds a
// completion. erdma and siw cannot resize, and rxe's queues pin nothing.
func (d Driver) ShrinksCQs() bool { return d == MLX5 || d == IRDMA }

// A card keeps its queues in the process's memory, and the kernel pins them and
// charges them to RLIMIT_MEMLOCK. No call reports their size, so the functions
// below repeat the arithmetic of each provider in rdma-core. For other cards they
// give mlx5's figures as an estimate. The queues of rxe and siw are the kernel's.

// QPBytes returns the memory that a queue pair from NewQP pins.
func (d Driver) QPBytes(sendDepth, recvDepth int) int64 {
	switch d {
	case RXE, SIW:
		return 0
	case IRDMA:
		// The queues are made of 32-byte units. A send takes 4, the provider
		// reserves some, and a page for the doorbells follows.
		return wholePages(32*powerOfTwo(4*sendDepth+258)) + wholePages(32*powerOfTwo(recvDepth+1)) + wholePages(1)
	case ERDMA:
		return wholePages(128*powerOfTwo(sendDepth)) + wholePages(32*powerOfTwo(recvDepth))
	case MANA:
		// There are two more queues, of a page each.
		return wholePages(powerOfTwo(96*sendDepth)) + wholePages(powerOfTwo(32*recvDepth)) + 2*wholePages(1)
	case BNXT:
		// The provider keeps 129 sends and one receive for itself. Recent ones, on
		// recent kernels, do not round up, and so pin less.
		return wholePages(144*powerOfTwo(sendDepth+129)) + wholePages(128*powerOfTwo(recvDepth+1))
	default:
		return wholePages(256*powerOfTwo(sendDepth) + 16*powerOfTwo(recvDepth))
	}
}

// CQBytes returns the memory that a completion queue of that many entries pins.
func (d Driver) CQBytes(entries int) int64 {
	switch d {
	case RXE, SIW:
		return 0
	case IRDMA:
		return wholePages(64 * (entries + 1))
	case ERDMA:
		return wholePages(32 * powerOfTwo(entries))
	case MANA:
		return wholePages(64 * powerOfTwo(entries))
	case BNXT:
		return wholePages(32 * powerOfTwo(entries+1))
	default:
		return wholePages(64 * powerOfTwo(entries+1))
	}
}

// ConnectionBytes returns the memory that a queue pair pins, with its share of a
// large completion queue.
func (d Driver) ConnectionBytes(sendDepth, recvDepth int) int64 {
	const entries = 1 << 16
	return d.QPBytes(sendDepth, recvDepth) + d.CQBytes(entries-1)*int64(sendDepth+recvDepth)/entries
}

// FirstConnectionBytes returns the least memory that the queues of a device's only
// connection pin. That includes a page of doorbell records, which later ones share.
func (d Driver) FirstConnectionBytes(sendDepth, recvDepth int) int64 {
	queues := d.QPBytes(sendDepth, recvDepth) + d.CQBytes(sendDepth+recvDepth)
	if queues == 0 {
		return 0
	}
	return queues + wholePages(1)
}

// powerOfTwo returns the least power of two that is at least n.
func powerOfTwo(n int) int { return 1 << bits.Len(uint(max(n, 1)-1)) }

func wholePages(bytes int) int64 {
	page := os.Getpagesize()
	return int64((bytes + page - 1) / page * page)
}
