package iwarp

import "golang.org/x/sys/unix"

// Acknowledged implements [fabric.Acknowledger]. Only Linux has it.
func (e *endpoint) Acknowledged() bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	sock, direct := e.sock.(*directSocket)
	if !direct || !e.flowing() || e.tx.err != nil || e.tx.work.Len() > 0 || !e.tx.batch.empty() {
		return false
	}
	// The count is of the bytes that TCP has taken and the peer has not acknowledged.
	unacknowledged, err := unix.IoctlGetInt(sock.fd, unix.SIOCOUTQ)
	return err == nil && unacknowledged == 0
}
