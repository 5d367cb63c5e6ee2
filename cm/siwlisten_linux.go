package cm

import (
	"net/netip"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rdmanet/rdmanet/internal/os/ibverbs"
)

// If a TCP client hangs up before siw has accepted it, as a port scanner does, siw
// takes that for the end of the listening socket and closes it. No event reports
// this. So while the process listens on a device of siw, it looks at intervals
// whether the socket is still there. Without such a device it looks once.

const siwCheckInterval = 250 * time.Millisecond

var siwWatch struct {
	mu  sync.Mutex // guards due
	due bool       // a check is coming

	checking sync.Mutex // held during a check; guards the rest
	devices  []Device   // those of siw
	changes  uint64     // the value of ibverbs.Changes before they were listed
}

// watchSIWListeners makes sure that a check is coming.
func watchSIWListeners() {
	siwWatch.mu.Lock()
	defer siwWatch.mu.Unlock()
	if !siwWatch.due {
		siwWatch.due = true
		time.AfterFunc(siwCheckInterval, checkSIWListeners)
	}
}

func checkSIWListeners() {
	w := &siwWatch
	w.mu.Lock()
	w.due = false
	w.mu.Unlock()

	w.checking.Lock()
	defer w.checking.Unlock()
	listening := trackedIDs(func(id *ID) bool { return id.listener != nil })
	if now := ibverbs.Changes(); now != w.changes && len(listening) > 0 {
		if devices, err := Devices(); err == nil {
			w.changes, w.devices = now, slices.DeleteFunc(devices, func(d Device) bool { return d.driver != ibverbs.SIW })
		}
	}
	if len(listening) == 0 || len(w.devices) == 0 {
		return
	}
	for _, id := range listening {
		if id.listener.owns(id) && slices.ContainsFunc(w.devices, id.lostSocketOn) {
			go id.listener.relisten(id)
		}
	}
	watchSIWListeners()
}

// lostSocketOn reports whether the listening id should have a socket on d, and has none.
func (id *ID) lostSocketOn(d Device) bool {
	if id.device != nil {
		return id.Device() == d.Name && portIsFree(id.local, id.local.Addr().Zone())
	}
	// A wildcard has a socket on the interface of each device.
	inThisNamespace := len(d.Ports) > 0 && len(d.Ports[0].Interfaces) > 0
	return inThisNamespace && portIsFree(id.local, d.siwInterface)
}

// portIsFree reports whether it is certain that no TCP socket listens on addr. If
// link is not empty, only that interface counts. A socket with SO_REUSEADDR can be
// bound unless another listens there, and it is in nobody's way while it does not
// listen itself.
func portIsFree(addr netip.AddrPort, link string) bool {
	family, sa := unix.AF_INET6, unix.Sockaddr(&unix.SockaddrInet6{Port: int(addr.Port()), Addr: addr.Addr().As16()})
	if addr.Addr().Is4() {
		family, sa = unix.AF_INET, &unix.SockaddrInet4{Port: int(addr.Port()), Addr: addr.Addr().As4()}
	}
	fd, err := unix.Socket(family, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return false
	}
	defer unix.Close(fd)
	return unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1) == nil &&
		(family == unix.AF_INET || unix.SetsockoptInt(fd, unix.IPPROTO_IPV6, unix.IPV6_V6ONLY, 1) == nil) &&
		(link == "" || unix.BindToDevice(fd, link) == nil) &&
		unix.Bind(fd, sa) == nil
}
