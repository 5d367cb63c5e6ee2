package iwarp

import "golang.org/x/sys/unix"

// Acknowledged implements [fabric.Acknowledger]. Only Linux has it.
func (e *endpoint) Acknowledged() bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	if _, staged := e.sock.(*stagedSocket); staged || !e.flowing() || e.tx.err != nil || e.tx.work.Len() > 0 || !e.tx.batch.empty() {
		return false
	}
	// The count is of the bytes that TCP has taken and the peer has not acknowledged.
	unacknowledged := -1
	raw, err := e.tcp.SyscallConn()
	if err == nil {
		_ = raw.Control(func(fd uintptr) { unacknowledged, err = unix.IoctlGetInt(int(fd), unix.SIOCOUTQ) }) // a closed socket leaves -1
	}
	return err == nil && unacknowledged == 0
}
