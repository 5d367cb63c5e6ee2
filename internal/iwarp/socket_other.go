//go:build !linux && !darwin

package iwarp

import (
	"net"
	"syscall"
	"time"
)

func newSocket(conn *net.TCPConn, _ bool) (socket, error) {
	send, err := newSendFunc(conn)
	if err != nil {
		return nil, err
	}
	return newStagedSocket(conn, send), nil
}

// readArrived reads what conn holds now, although its deadline has passed. Package
// net has no read that never waits, so this one waits for a moment.
func readArrived(conn *net.TCPConn, p []byte) (n int) {
	if conn.SetReadDeadline(time.Now().Add(time.Millisecond)) == nil {
		n, _ = conn.Read(p) // the caller reports the timeout
	}
	return n
}

// setTOS does nothing: Windows leaves the type of service to its QoS policies.
func setTOS(uint8) func(network, address string, c syscall.RawConn) error { return nil }
