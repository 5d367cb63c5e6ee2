// Package ibverbs binds libibverbs and librdmacm. It holds all of the module's
// cgo. The libraries are opened on first use, so a program needs neither their
// headers to build nor the libraries themselves to start.
//
// The types are thin: they serialise no calls, and destroying an object while
// another call uses it is the caller's bug. Without cgo, or off Linux, the
// types exist but none can be made.
package ibverbs

import (
	"errors"
	"fmt"
	"math/bits"
	"syscall"
	"time"

	"github.com/rdmanet/rdmanet/internal/transport/fabric"
)

// The reasons why [Load] fails.
var (
	ErrNoCgo     = errors.New("this program was built without cgo")
	ErrNotLinux  = errors.New("RDMA devices are supported only on Linux")
	ErrNoLibrary = errors.New("cannot load the RDMA libraries")

	// ErrWindows matches ErrNotLinux.
	ErrWindows = fmt.Errorf("NetworkDirect is not supported: %w", ErrNotLinux)
)

// ErrRemoved ends all that is on a device which has been removed.
var ErrRemoved = fabric.Failure(syscall.ENODEV, "the RDMA device was removed")

// A Tag names an ID, a queue pair or a completion queue in events. None is used twice.
type Tag uintptr

// An EventKind says what the connection manager reports.
type EventKind int

// The kinds of event. All others are of no consequence to a connection.
const (
	Other EventKind = iota
	Resolved
	AddrError
	RouteError
	ConnectRequest
	ConnectError
	Unreachable
	Rejected
	Established
	Disconnected
	DeviceRemoval
	AddrChange // the ID's address has moved to another port, as when a bond fails over
)

// An Event is a copy of what the connection manager reported.
type Event struct {
	Kind    EventKind
	Tag     Tag // of the ID; for a request, of the listening one
	Status  int // a negated errno, or InfiniBand's reason for a rejection
	Request ID  // the new ID of a ConnectRequest, which the receiver must destroy

	Data      []byte // the peer's private data
	ReadDepth int    // the lesser of the peer's two read depths; 0 if the driver does not report them
}

// A Path is the fabric's own account of the two ends of an InfiniBand or RoCE
// connection.
type Path struct {
	MTU, PortMTU        int // as the dialer chose, and as this end's port allows
	RoCE                bool
	LocalGID, RemoteGID [16]byte
	LocalLID, RemoteLID uint16 // garbage on RoCE
	TrafficClass        uint8
}

// A Port is what connections need to know of one of a device's links.
type Port struct {
	Active   bool
	Ethernet bool  // it speaks RoCE or iWARP, not InfiniBand
	MTU      int   // in bytes; meaningless on iWARP
	Rate     int64 // in bits per second; zero if unknown

	// These are for InfiniBand.
	LID      uint16
	NeedsGRH bool // its packets must name GIDs too, as on a virtual function
}

// A Connection describes the way to a peer's queue pair, for one that has no ID.
type Connection struct {
	RemoteQP            uint32
	SendPSN, ReceivePSN uint32 // the first packet sequence numbers, of 24 bits
	MTU                 int    // 256, 512, 1024, 2048 or 4096
	ReadDepth           int    // in both directions
	AckTimeout          time.Duration

	Port      uint8
	RemoteLID uint16 // zero on RoCE

	// GRH puts a global route header, which holds the rest, into each packet. On RoCE
	// version 2 that is the IP header.
	GRH          bool
	GIDIndex     uint8 // of this end's GID
	RemoteGID    [16]byte
	HopLimit     uint8
	TrafficClass uint8
}

// Limits are what a device can do.
type Limits struct {
	QueueDepth int // most requests in a send or receive queue
	CQSize     int // most entries in a completion queue
	Vectors    int // interrupts that completion queues can be spread over; at least 1
	ReadDepth  int // in both directions
	Driver     Driver
	Features   Features
}

// A Provider describes the library that drives a device.
type Provider struct {
	Device   string
	Name     string // such as mlx5
	Release  Release
	Features Features
}

// An AsyncEvent is a device's report of something other than a completion.
type AsyncEvent struct {
	Tag Tag   // of the queue pair or completion queue; zero means the whole device
	Err error // fatal; nil says that data came before the connection was established

	PortDown uint8 // if not zero, the event is only that this port has lost its link
}

// AckExponent returns the least n, from 1 to 31, for which 4.096 µs << n is at
// least d. To a device, 0 would mean never.
func AckExponent(d time.Duration) uint8 {
	return uint8(min(max(bits.Len64(uint64(d-1)/4096), 1), 31))
}
