//go:build linux || darwin

package tcplink

import (
	"net"

	"golang.org/x/sys/unix"
)

// readArrived reads what conn holds now, whatever its deadline.
func readArrived(conn *net.TCPConn, p []byte) (n int) {
	if raw, err := conn.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { n, _ = unix.Read(int(fd), p) }) // a failure leaves nothing read
	}
	return max(n, 0)
}
