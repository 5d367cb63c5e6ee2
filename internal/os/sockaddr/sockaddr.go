// Package sockaddr converts addresses for system calls.
package sockaddr

import (
	"net"
	"net/netip"
	"strconv"
	"syscall"
)

// Of returns addr in the family of its IP address.
func Of(addr netip.AddrPort) syscall.Sockaddr {
	ip, port := addr.Addr(), int(addr.Port())
	if ip.Is4() {
		return &syscall.SockaddrInet4{Addr: ip.As4(), Port: port}
	}
	zone, _ := ZoneIndex(ip.Zone()) // without one, the kernel refuses an address that needs it
	return &syscall.SockaddrInet6{Addr: ip.As16(), Port: port, ZoneId: zone}
}

// ZoneIndex returns the number of the interface that an IPv6 zone names, or zero for no zone.
func ZoneIndex(zone string) (uint32, error) {
	if zone == "" {
		return 0, nil
	}
	if link, err := net.InterfaceByName(zone); err == nil {
		return uint32(link.Index), nil
	}
	index, err := strconv.ParseUint(zone, 10, 32)
	if err != nil {
		return 0, &net.AddrError{Err: "no such network interface", Addr: zone}
	}
	return uint32(index), nil
}
