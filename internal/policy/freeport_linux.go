package policy

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"strconv"
	"syscall"
)

// tcpPortIsFree reports whether TCP could listen on addr. It binds a socket without
// listening, so no client can connect to it.
func tcpPortIsFree(ctx context.Context, network string, addr netip.AddrPort) (free bool) {
	probe := net.ListenConfig{Control: func(network, _ string, c syscall.RawConn) error {
		var to syscall.Sockaddr = &syscall.SockaddrInet6{Port: int(addr.Port()), Addr: addr.Addr().As16(), ZoneId: zoneIndex(addr.Addr().Zone())}
		if network == "tcp4" { // here the name has the socket's own IP version
			v4 := &syscall.SockaddrInet4{Port: int(addr.Port())}
			if addr.Addr().Is4() {
				v4.Addr = addr.Addr().As4()
			}
			to = v4
		}
		_ = c.Control(func(fd uintptr) { free = syscall.Bind(int(fd), to) == nil }) // fails only for a closed socket
		return errors.New("only a probe")
	}}
	probe.SetMultipathTCP(false)                     // or it would try twice
	_, _ = probe.Listen(ctx, network, addr.String()) // Control makes it fail
	return free
}

// zoneIndex returns the number of the interface that a zone names, or zero.
func zoneIndex(zone string) uint32 {
	if link, err := net.InterfaceByName(zone); err == nil {
		return uint32(link.Index)
	}
	index, _ := strconv.ParseUint(zone, 10, 32)
	return uint32(index)
}
