//go:build !linux && !darwin

package tcplink

import (
	"net"
	"time"
)

// readArrived reads what conn holds now, although its deadline has passed. Package
// net has no read that never waits, so this one waits for a moment.
func readArrived(conn *net.TCPConn, p []byte) (n int) {
	if conn.SetReadDeadline(time.Now().Add(time.Millisecond)) == nil {
		n, _ = conn.Read(p) // the caller reports the timeout
	}
	return n
}
