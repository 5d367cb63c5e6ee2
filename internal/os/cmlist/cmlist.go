// Package cmlist reads the kernel's list of rdma_cm IDs, which are to RDMA what
// sockets are to TCP. It is the list that `rdma resource show cm_id` prints.
package cmlist

import (
	"errors"
	"fmt"
	"net/netip"
)

// ErrNoList is the error of a host whose kernel keeps no such list.
var ErrNoList = errors.New("this host has no list of RDMA connections")

// An ID is a listener, or one end of a connection. A listener on the wildcard
// address has one for each device.
type ID struct {
	State       State
	Local, Peer netip.AddrPort // zero if there is none, or it is no IP address
	Device      string
	Port        uint32 // of the device; 0 stands for all of them

	Thread int    // that made the ID; 0 if it has ended or is in another PID namespace, or if the kernel owns the ID
	Module string // of the kernel, if that owns the ID
}

// A State is the kernel's enum rdma_cm_state, of drivers/infiniband/core/cma_priv.h.
type State uint8

// The states. The kernel enters Connected when the handshake starts, and on iWARP
// stays in it after a disconnect.
const (
	Idle State = iota
	ResolvingAddress
	AddressResolved
	ResolvingRoute
	RouteResolved
	Connected
	Disconnected
	Bound
	Listening
	DeviceRemoved
	Closing
)

// String returns one word for s.
func (s State) String() string {
	switch s {
	case Idle:
		return "idle"
	case ResolvingAddress, AddressResolved, ResolvingRoute, RouteResolved:
		return "resolving"
	case Connected:
		return "connected"
	case Disconnected:
		return "disconnected"
	case Bound:
		return "bound"
	case Listening:
		return "listening"
	case DeviceRemoved:
		return "removed"
	case Closing:
		return "closing"
	}
	return fmt.Sprintf("state-%d", uint8(s))
}
