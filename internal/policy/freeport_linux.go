package policy

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"syscall"

	"github.com/rdmanet/rdmanet/internal/os/sockaddr"
	"github.com/rdmanet/rdmanet/internal/os/sockets"
)

// tcpPortIsFree reports whether TCP could listen on addr. It binds a socket without
// listening, so no client can connect to it.
func tcpPortIsFree(ctx context.Context, network string, addr netip.AddrPort) (free bool) {
	probe := net.ListenConfig{Control: func(network, _ string, c syscall.RawConn) error {
		ip := addr.Addr()
		switch is4 := network == "tcp4"; { // here the name has the socket's own IP version
		case is4 && !ip.Is4():
			ip = netip.IPv4Unspecified()
		case !is4 && ip.Is4():
			ip = netip.AddrFrom16(ip.As16())
		}
		to := sockaddr.Of(netip.AddrPortFrom(ip, addr.Port()))
		_ = c.Control(func(fd uintptr) { free = syscall.Bind(int(fd), to) == nil }) // fails only for a closed socket
		return errors.New("only a probe")
	}}
	probe.SetMultipathTCP(false)                                       // or it would try twice
	_, _ = probe.Listen(sockets.PlainTCP(ctx), network, addr.String()) // Control makes it fail
	return free
}
