//go:build linux && cgo

package ibverbs

import (
	"bytes"
	"errors"
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/rdmanet/rdmanet/internal/os/sockets"
)

// changes counts the kernel's announcements about devices, ports and addresses.
var changes = struct {
	mu    sync.Mutex // guards the rest
	count uint64
	links int // a socket that hears of network interfaces, or -1
}{links: -1}

// Changes returns a number that rises whenever a device, a port or an IP address
// may have changed. What was learnt of them is good while it stays the same. It
// stands still before Open or WatchWithoutCM.
func Changes() uint64 {
	changes.mu.Lock()
	defer changes.mu.Unlock()
	// The socket is read here rather than by a goroutine, so that a host whose
	// interfaces change all day does not wake an idle process.
	for changes.links >= 0 {
		var first [1]byte // the rest of the message is dropped
		if _, err := unix.Read(changes.links, first[:]); err != nil && !errors.Is(err, unix.ENOBUFS) {
			break
		}
		changes.count++
	}
	return changes.count
}

// CountChange raises Changes, for a caller that has reason to doubt what was learnt.
func CountChange() {
	changes.mu.Lock()
	defer changes.mu.Unlock()
	changes.count++
}

// watchLinks subscribes to changes of network interfaces and their addresses, unless that
// has been done. A RoCE port takes its MTU from its interface, and has no event of its own
// for that. The error is as for subscribe.
func watchLinks() (err error) {
	changes.mu.Lock()
	defer changes.mu.Unlock()
	if changes.links < 0 {
		changes.links, err = subscribe(unix.NETLINK_ROUTE, unix.RTMGRP_LINK|unix.RTMGRP_IPV4_IFADDR|unix.RTMGRP_IPV6_IFADDR)
		changes.count++
	}
	return err
}

// hotplug hears of devices that come and go. Open sets it.
var hotplug *pollFile

// watchChanges subscribes to the kernel's announcements of interfaces and of devices, and
// returns the socket for the second. That is nil where a sandbox forbids it; the removal of a
// device is then noticed only by the IDs on it. The error is as for subscribe.
func watchChanges() (*pollFile, error) {
	if err := watchLinks(); err != nil {
		return nil, err
	}
	fd, err := subscribe(unix.NETLINK_KOBJECT_UEVENT, 1)
	if fd < 0 {
		return nil, err
	}
	return adopt(fd), nil
}

// WaitHotplug waits until an RDMA device may have come or gone. It returns
// false at once if this process cannot know.
func WaitHotplug() bool { return awaitDeviceEvent(hotplug) }

// awaitDeviceEvent is WaitHotplug on a result of watchChanges.
func awaitDeviceEvent(socket *pollFile) bool {
	if socket == nil {
		return false
	}
	message := make([]byte, 4096)
	for {
		n, err := socket.file.Read(message)
		if err != nil && !errors.Is(err, unix.ENOBUFS) { // that one says that some were lost
			return false
		}
		if err != nil || bytes.Contains(message[:n], []byte("SUBSYSTEM=infiniband")) {
			CountChange()
			return true
		}
	}
}

// subscribe returns a non-blocking netlink socket in the given groups, or -1. It returns an
// error only for a shortage, which may pass.
func subscribe(protocol int, groups uint32) (int, error) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_DGRAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, protocol)
	if err == nil {
		if err = unix.Bind(fd, &unix.SockaddrNetlink{Family: unix.AF_NETLINK, Groups: groups}); err == nil {
			return fd, nil
		}
		unix.Close(fd)
	}
	if sockets.IsShortage(err) {
		return -1, os.NewSyscallError("netlink", err)
	}
	return -1, nil
}
