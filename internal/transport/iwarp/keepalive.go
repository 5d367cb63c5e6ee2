package iwarp

import (
	"net"
	"syscall"
	"time"

	"github.com/rdmanet/rdmanet/internal/os/winsock"
	"github.com/rdmanet/rdmanet/internal/transport/tcplink"
)

// maxKeepAliveProbes is the most that Linux allows.
const maxKeepAliveProbes = 127

// withUsualCount returns k with keepAliveProbes probes, or with enough to last for patience.
func withUsualCount(k net.KeepAliveConfig, patience time.Duration) net.KeepAliveConfig {
	k.Count = keepAliveProbes
	if rest := patience - k.Idle; k.Enable && rest > keepAliveProbes*k.Interval {
		k.Interval = (max(k.Interval, rest/maxKeepAliveProbes+1) + time.Second - 1).Truncate(time.Second)
		k.Count = int(min((rest+k.Interval-1)/k.Interval, maxKeepAliveProbes))
	}
	return k
}

// SetKeepAlive changes the socket's keepalive, and with it how long the hostWatch waits.
// Turning it off leaves the watch as it is, since TCP too gives up on bytes that it
// cannot deliver. Idle and Interval are positive, and a negative Count is the usual one.
func (e *endpoint) SetKeepAlive(k net.KeepAliveConfig) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.err != nil { // the socket may be closed, and Read and Write report why
		return nil
	}
	usualCount := k.Count < 0
	if usualCount {
		k = withUsualCount(k, e.patience)
	}
	err := e.tcp.SetKeepAliveConfig(k)
	if usualCount && winsock.Is(err, syscall.ENOPROTOOPT) {
		err = nil // Windows Server 2016 has a fixed count, and the caller asked for none
	}
	if err != nil || !k.Enable {
		return tcplink.Bare(err)
	}
	e.opts.Patience = 0                                                                     // k includes it, unless the caller has chosen the count
	e.opts.KeepAlive = (k.Idle + time.Duration(k.Count)*k.Interval) / (1 + keepAliveProbes) // see silenceLimit
	e.watchHost()
	return nil
}
