//go:build !linux && !darwin && !windows

package iwarp

import "net"

// newSendFunc knows no way to send without waiting here, so every write is staged.
func newSendFunc(*net.TCPConn) (sendFunc, error) {
	return func([][]byte) (int, error) { return 0, nil }, nil
}
