//go:build !linux && !darwin

package iwarp

import (
	"net"
	"syscall"
)

func newSocket(conn *net.TCPConn, _ bool) (socket, error) {
	send, err := newSendFunc(conn)
	if err != nil {
		return nil, err
	}
	return newStagedSocket(conn, send), nil
}

// setTOS does nothing: Windows leaves the type of service to its QoS policies.
func setTOS(uint8) func(network, address string, c syscall.RawConn) error { return nil }
