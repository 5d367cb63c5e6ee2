//go:build !linux

package proof

import (
	"context"
	"errors"
	"net"
	"net/netip"
)

// Only Linux has RDMA devices, so no other system gives or takes a proof.

// Connect fails.
func Connect(context.Context, netip.AddrPort, netip.AddrPort, func(port uint16) error) (*net.TCPConn, error) {
	return nil, errors.ErrUnsupported
}

// Peek fails.
func Peek(context.Context, Socket) (Secret, error) { return Secret{}, errors.ErrUnsupported }

// ResetOnClose does nothing.
func ResetOnClose(Socket) {}

// Keep fails.
func Keep(Socket) (*net.TCPConn, error) { return nil, errors.ErrUnsupported }

// EphemeralPorts returns no ports.
func EphemeralPorts() PortRange { return PortRange{} }

// Reserve fails.
func Reserve(netip.AddrPort) (release func(), err error) { return nil, errors.ErrUnsupported }
