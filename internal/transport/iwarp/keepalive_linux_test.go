package iwarp

import (
	"net"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func TestSetKeepAliveReachesTheSocketAndTheWatch(t *testing.T) {
	p, _ := watched(t)
	e := p.Endpoint.(*endpoint)
	want := func(level, option, value int) {
		t.Helper()
		raw, err := e.tcp.SyscallConn()
		check(t, err)
		check(t, raw.Control(func(fd uintptr) {
			if got, err := unix.GetsockoptInt(int(fd), level, option); err != nil || got != value {
				t.Errorf("option %d is %d (%v), want %d", option, got, err, value)
			}
		}))
	}
	check(t, e.SetKeepAlive(net.KeepAliveConfig{Enable: true, Idle: 2 * time.Second, Interval: 6 * time.Second, Count: -1}))
	want(unix.IPPROTO_TCP, unix.TCP_KEEPIDLE, 2)
	want(unix.IPPROTO_TCP, unix.TCP_KEEPINTVL, 6)
	want(unix.IPPROTO_TCP, unix.TCP_KEEPCNT, keepAliveProbes)
	if e.opts.KeepAlive != 5*time.Second {
		t.Errorf("the watch waits four times %v, want 20s in all", e.opts.KeepAlive)
	}
	check(t, e.SetKeepAlive(net.KeepAliveConfig{Idle: time.Second, Interval: time.Second}))
	want(unix.SOL_SOCKET, unix.SO_KEEPALIVE, 0)
}
