package engine

import (
	"math"
	"net"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/rdmanet/rdmanet/internal/transport/sim"
)

func TestKeepAliveSettersDecideWhenASilentPeerIsFound(t *testing.T) {
	const s, never = time.Second, time.Hour
	config := func(idle, interval time.Duration, count int) func(*Conn) error {
		return func(c *Conn) error {
			return c.SetKeepAliveConfig(net.KeepAliveConfig{Enable: true, Idle: idle, Interval: interval, Count: count})
		}
	}
	for name, c := range map[string]struct {
		initial time.Duration
		set     func(*Conn) error
		want    time.Duration
	}{
		"on":               {-1, func(c *Conn) error { return c.SetKeepAlive(true) }, 45 * s},
		"off":              {0, func(c *Conn) error { return c.SetKeepAlive(false) }, never},
		"shorter period":   {0, func(c *Conn) error { return c.SetKeepAlivePeriod(3 * s) }, 33 * s},
		"longer period":    {0, func(c *Conn) error { return c.SetKeepAlivePeriod(20 * s) }, 50 * s},
		"period while off": {-1, func(c *Conn) error { return c.SetKeepAlivePeriod(s) }, never},
		"config":           {0, config(2*s, 3*s, 4), 14 * s},
		"zero fields":      {s, config(0, 0, 0), 150 * s},
		"negative fields":  {4 * s, config(-1, -1, -1), 12 * s},
		"tiny fields":      {0, config(1, 1, 1), 6 * s}, // a second, and ten times AckTimeout
		"huge fields":      {0, config(s, math.MaxInt64, math.MaxInt), never},
	} {
		t.Run(name, func(t *testing.T) {
			inRig(t, sim.Config{}, Config{KeepAlive: c.initial, OutageTimeout: -1}, func(r *rig) {
				a, b := r.pair()
				r.write(b, source[:1])
				time.Sleep(10 * time.Millisecond)
				r.must(c.set(a))
				r.net.Cut()
				r.must(a.SetReadDeadline(time.Now().Add(never)))
				var want error = syscall.ETIMEDOUT
				if c.want == never {
					want = os.ErrDeadlineExceeded
				}
				r.takes(c.want-s, c.want+2*s, func() { r.want(readToEnd(a), want) })
			})
		})
	}
}

func TestSetReadBufferIsBounded(t *testing.T) {
	inRig(t, sim.Config{}, Config{}, func(r *rig) {
		a, b := r.pair()
		r.must(b.SetReadBuffer(math.MaxInt))
		r.must(a.SetWriteDeadline(time.Now().Add(time.Minute)))
		n, err := a.Write(make([]byte, 3*maxReadBuffer))
		if r.want(err, os.ErrDeadlineExceeded); n != 2*maxReadBuffer {
			t.Errorf("the peer took %d bytes", n)
		}
	})
}
