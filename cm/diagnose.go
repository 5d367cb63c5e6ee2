package cm

import (
	"net/netip"
	"os"
	"sync"

	"github.com/rdmanet/rdmanet/internal/os/ibverbs"
	"github.com/rdmanet/rdmanet/internal/os/memlock"
	"github.com/rdmanet/rdmanet/internal/transport/fabric"
)

// Available returns nil if this process can make RDMA connections. Otherwise its
// error says what is missing and what to do, and matches rdmanet.ErrUnavailable.
// Each call looks afresh.
func Available() error { return thisHost.available() }

// RouteError explains why rdma_cm found no device that reaches remote, and lists
// the local addresses that have one. The result is never nil, and matches
// rdmanet.ErrUnavailable.
func RouteError(remote netip.Addr) error {
	explainingRoute.Lock()
	defer explainingRoute.Unlock()
	return thisHost.routeError(remote.Unmap())
}

// explainingRoute guards no data. It keeps many failing dials from taking a thread each while they ask the kernel.
var explainingRoute sync.Mutex

// BindError is like [RouteError], for a local address to which rdma_cm could not bind.
func BindError(local netip.Addr) error { return thisHost.bindError(local.Unmap()) }

// A Finding is the outcome of one of the checks that [Diagnose] makes.
type Finding struct {
	Check    string   // what was checked, such as "libraries" or "route"
	Detail   string   // what was found
	Failed   bool     // whether that keeps RDMA from working
	Advice   string   // what to do about it; without Failed, a warning
	Commands []string // shell commands, for root, that follow the advice
}

// Diagnose checks all that [Available] does, and then the route to each peer. It
// goes on past a failure, leaving out only the checks that depend on it. It
// sends nothing to the peers.
func Diagnose(peers ...netip.Addr) []Finding { return thisHost.diagnose(peers) }

// DiagnoseVerbs is [Diagnose] for the network "verbs", which needs neither rdma_cm nor
// an IP address on the fabric, and cannot use iWARP.
func DiagnoseVerbs() []Finding { return (&exam{host: &thisHost, forVerbs: true}).diagnose(nil) }

// DevicesForVerbs returns the devices that the network "verbs" can use, each with its
// active ports only. If there is none, its error is like that of [Available].
func DevicesForVerbs() ([]Device, error) { return thisHost.devicesForVerbs() }

// A host is all that diagnosis can ask of the system.
type host struct {
	load           func() error
	devices        func() ([]Device, error)
	verbsDevices   func() ([]string, error)
	exists         func(path string) bool
	open           func(path string) error // for reading and writing
	lockLimit      func() (bytes int64, limited bool)
	routeInterface func(remote netip.Addr) (string, error)
	interfaceOf    func(local netip.Addr) (string, error)
}

var thisHost = host{
	load:         ibverbs.Load,
	devices:      readDevices,
	verbsDevices: ibverbs.DeviceNames,
	exists: func(path string) bool {
		_, err := os.Stat(path)
		return err == nil
	},
	// Only opening a node shows whether a container's device cgroup allows it.
	open: func(path string) error {
		f, err := os.OpenFile(path, os.O_RDWR, 0)
		if err != nil {
			return err
		}
		return f.Close()
	},
	lockLimit:      memlock.Limit,
	routeInterface: routeInterface,
	interfaceOf:    interfaceOf,
}

func (h *host) available() error {
	if f := (&exam{host: h}).complete(); f != nil {
		return f
	}
	return nil
}

func (h *host) devicesForVerbs() ([]Device, error) {
	e := exam{host: h, forVerbs: true}
	if f := e.complete(); f != nil {
		return nil, f
	}
	return e.usable, nil
}

func (h *host) diagnose(peers []netip.Addr) []Finding { return (&exam{host: h}).diagnose(peers) }

func (e *exam) diagnose(peers []netip.Addr) []Finding {
	var findings []Finding
	for f := range e.findings {
		findings = append(findings, f.Finding)
	}
	if len(e.usable) > 0 {
		for _, peer := range peers {
			findings = append(findings, e.route(peer.Unmap()).Finding)
		}
	}
	return findings
}

// A finding is a Finding that, if it failed, can be returned as an error.
type finding struct {
	Finding
	cause error // may be nil
}

func passed(detail string) *finding { return &finding{Finding: Finding{Detail: detail}} }

func warning(detail, advice string, commands ...string) *finding {
	return &finding{Finding: Finding{Detail: detail, Advice: advice, Commands: commands}}
}

func failed(detail, advice string, commands ...string) *finding {
	f := warning(detail, advice, commands...)
	f.Failed = true
	return f
}

func (f *finding) causedBy(err error) *finding {
	f.cause = err
	return f
}

func (f *finding) Error() string        { return f.Detail + "; " + f.Advice }
func (f *finding) Is(target error) bool { return target == fabric.ErrUnavailable }
func (f *finding) Unwrap() error        { return f.cause }
