//go:build !linux

package policy

import (
	"context"
	"net/netip"
)

// tcpPortIsFree does not look, since "auto" has no RDMA to open first on this system.
func tcpPortIsFree(context.Context, string, netip.AddrPort) bool { return false }
