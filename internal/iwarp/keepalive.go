package iwarp

import (
	"net"
	"time"
)

// SetKeepAlive changes the socket's keepalive, and with it how long the hostWatch waits.
// Turning it off leaves the watch as it is, since TCP too gives up on bytes that it
// cannot deliver. Idle and Interval are positive, and a negative Count is the usual one.
func (e *endpoint) SetKeepAlive(k net.KeepAliveConfig) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.err != nil { // the socket may be closed, and Read and Write report why
		return nil
	}
	if k.Count < 0 {
		k.Count = keepAliveProbes
	}
	if err := e.conn.SetKeepAliveConfig(k); err != nil || !k.Enable {
		return bare(err)
	}
	e.opts.KeepAlive = (k.Idle + time.Duration(k.Count)*k.Interval) / (1 + keepAliveProbes) // see silenceLimit
	e.watchHost()
	return nil
}
