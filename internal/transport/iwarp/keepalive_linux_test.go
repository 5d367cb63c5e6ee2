package iwarp

import (
	"net"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rdmanet/rdmanet/internal/transport/fabric"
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

func TestKeepAliveLastsForThePatience(t *testing.T) {
	for _, period := range []time.Duration{time.Second, 15 * time.Second} {
		for _, patience := range []time.Duration{2 * time.Minute, time.Hour} {
			e := &endpoint{opts: fabric.Options{KeepAlive: period, Patience: patience}}
			k := keepAlive(e.opts)
			total := k.Idle + time.Duration(k.Count)*k.Interval
			if k.Count > maxKeepAliveProbes || total < patience || total >= patience+k.Interval || e.silenceLimit() != patience {
				t.Errorf("a patience of %v gives %+v, and the watch %v", patience, k, e.silenceLimit())
			}
		}
	}
}
