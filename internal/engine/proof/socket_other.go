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

// Hold does nothing.
func Hold(Socket) (release func()) { return func() {} }

// Keep fails.
func Keep(Socket) (*net.TCPConn, error) { return nil, errors.ErrUnsupported }

// EphemeralPorts returns no ports.
func EphemeralPorts() PortRange { return PortRange{} }

// Reserve fails.
func Reserve(netip.AddrPort) (release func(), err error) { return nil, errors.ErrUnsupported }

// PublishClaim fails.
func PublishClaim(context.Context, Ends, func(), func(port uint16)) error {
	return errors.ErrUnsupported
}

// A Claimant does not exist here.
type Claimant struct{}

// FindClaim finds none.
func FindClaim(Ends) *Claimant { return nil }

// Redirect does nothing.
func (*Claimant) Redirect(context.Context, uint16) {}

// MarkPort does nothing.
func MarkPort(netip.AddrPort) (unmark func()) { return func() {} }

// AwaitPort finds no mark.
func AwaitPort(context.Context, netip.AddrPort) bool { return false }
