package iwarp

import (
	"net/netip"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rdmanet/rdmanet/internal/transport/fabrictest"
)

func TestSocketOptions(t *testing.T) {
	opts := options
	opts.KeepAlive, opts.TOS = 2*time.Second, 0x60
	l := fabrictest.Listen(t, Transport, loopback, opts)
	e, err := Transport.Dial(t.Context(), netip.AddrPort{}, l.Addr(), opts)
	check(t, err)
	dialer := fabrictest.NewEnd(t, e)
	done := dialer.StartHandshake(t.Context(), "")
	acceptor := accept(t, l)
	check(t, await(t, done).Err)
	plain, _ := pair(t, Transport)

	get := func(p *peer, level, name int) int {
		v, err := unix.GetsockoptInt(p.Endpoint.(*endpoint).sock.(*directSocket).fd, level, name)
		check(t, err)
		return v
	}
	for _, p := range []*peer{dialer, acceptor} {
		silence := get(p, unix.IPPROTO_TCP, unix.TCP_KEEPIDLE) +
			get(p, unix.IPPROTO_TCP, unix.TCP_KEEPINTVL)*get(p, unix.IPPROTO_TCP, unix.TCP_KEEPCNT)
		if on, tos := get(p, unix.SOL_SOCKET, unix.SO_KEEPALIVE), get(p, unix.IPPROTO_IP, unix.IP_TOS); on == 0 || silence != 8 || tos != 0x60 {
			t.Errorf("keepalive %d after %d s, TOS %#x", on, silence, tos)
		}
	}
	if get(plain, unix.SOL_SOCKET, unix.SO_KEEPALIVE) != 0 {
		t.Error("keepalive is on by default")
	}
}
