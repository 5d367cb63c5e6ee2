package cm

import (
	"fmt"
	"net/netip"
	"slices"
	"syscall"
)

func (h *host) routeError(remote netip.Addr) error {
	e := exam{host: h}
	if f := e.complete(); f != nil {
		return f
	}
	if f := e.route(remote); f.Failed {
		return f
	}
	return failed(fmt.Sprintf("rdma_cm found no device for the route to %s", remote),
		"check that the local address, if you chose one, is among "+addresses(e.usable))
}

func (h *host) bindError(local netip.Addr) error {
	e := exam{host: h}
	if f := e.complete(); f != nil {
		return f
	}
	advice := "the local addresses with RDMA are " + addresses(e.usable)
	name, err := h.interfaceOf(local)
	switch {
	case err != nil || local.IsUnspecified() || local.IsLoopback():
	case name == "":
		return failed(fmt.Sprintf("%s is not an address of this host", local), advice).causedBy(syscall.EADDRNOTAVAIL)
	default:
		if f := e.checkInterface(name, fmt.Sprintf("%s is on", local), advice); f.Failed {
			return f
		}
	}
	return failed(fmt.Sprintf("rdma_cm found no device for %s", local), advice)
}

// route checks the way to remote, once the other checks have left a usable device.
func (e *exam) route(remote netip.Addr) (f *finding) {
	defer func() { f.Check = "route" }()
	if remote.IsLoopback() || remote.IsUnspecified() {
		return passed(fmt.Sprintf("%s is this host", remote))
	}
	advice := "dial the peer's address on the same network as " + addresses(e.usable)
	name, err := e.routeInterface(remote)
	if err != nil {
		return failed(fmt.Sprintf("no route to %s (%v)", remote, err), "add one, or "+advice).causedBy(err)
	}
	return e.checkInterface(name, fmt.Sprintf("the route to %s leaves through", remote), advice)
}

// checkInterface checks that a usable port serves the interface. The finding's
// detail starts with subject, which the interface's name completes.
func (e *exam) checkInterface(name, subject, advice string) *finding {
	subject += " " + name
	if d, p, ok := portOf(e.usable, name); ok {
		return passed(fmt.Sprintf("%s, on RDMA port %s", subject, portName(d, p)))
	}
	d, _, ok := portOf(e.all, name)
	if !ok {
		return e.suggestVerbs(failed(subject+", which has no RDMA device", advice))
	}
	// Another device passed the checks and hid this one's fault. Repeat them on it alone.
	alone := *e.host
	d.Ports = slices.DeleteFunc(slices.Clone(d.Ports), func(p Port) bool { return !slices.Contains(p.Interfaces, name) })
	alone.devices = func() ([]Device, error) { return []Device{d}, nil }
	f := (&exam{host: &alone}).complete()
	if f == nil {
		return passed(fmt.Sprintf("%s, on %s", subject, d.Name)) // mended just now
	}
	f.Detail = subject + ": " + f.Detail
	return f
}

func portOf(devices []Device, name string) (Device, Port, bool) {
	for _, d := range devices {
		for _, p := range d.Ports {
			if slices.Contains(p.Interfaces, name) {
				return d, p, true
			}
		}
	}
	return Device{}, Port{}, false
}
