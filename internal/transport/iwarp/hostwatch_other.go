//go:build !linux

package iwarp

import "net"

// progressOf knows nothing off Linux.
func progressOf(*net.TCPConn) (tcpProgress, bool) { return tcpProgress{}, false }
