package main

import (
	"cmp"
	"fmt"
	"net/netip"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"

	"github.com/rdmanet/rdmanet/internal/os/cmlist"
)

// A connectionReport is one line of rdmacat connections.
type connectionReport struct {
	State  string         `json:"state"`
	Local  netip.AddrPort `json:"local,omitzero"`
	Peer   netip.AddrPort `json:"peer,omitzero"`
	Device string         `json:"device"`
	Port   uint32         `json:"port,omitzero"`
	owner
}

// An owner is the process, or the module of the kernel, that has a connection.
type owner struct {
	PID     int    `json:"pid,omitzero"`
	Process string `json:"process,omitzero"` // without unprintable characters, since a process can choose its name
	Kernel  bool   `json:"kernel,omitzero"`
}

func runConnections(o *options) error {
	ids, err := cmlist.Read()
	if err != nil {
		return fmt.Errorf("%w; connections over soft and tcp are TCP sockets, which ss -tp lists", err)
	}
	reports := reportConnections(ids)
	if o.json {
		return printJSON(reports)
	}
	_, err = fmt.Fprint(stdout, formatConnections(reports))
	return err
}

// reportConnections names the owners of ids, and puts listeners first.
func reportConnections(ids []cmlist.ID) []connectionReport {
	reports := []connectionReport{} // so that JSON has [] for none
	owners := make(map[int]owner)
	for _, id := range ids {
		// These neither listen nor connect. rdmanet has one, to hold its device open.
		if id.State == cmlist.Idle || id.State == cmlist.Bound {
			continue
		}
		who, known := owners[id.Thread]
		if id.Module != "" {
			who = owner{Process: id.Module, Kernel: true}
		} else if !known {
			who = ownerOf(id.Thread)
			owners[id.Thread] = who
		}
		reports = append(reports, connectionReport{id.State.String(), id.Local, id.Peer, id.Device, id.Port, who})
	}
	slices.SortFunc(reports, func(a, b connectionReport) int {
		return cmp.Or(
			cmp.Compare(a.rank(), b.rank()), a.Local.Compare(b.Local), a.Peer.Compare(b.Peer), cmp.Compare(a.Device, b.Device))
	})
	return reports
}

func (r connectionReport) rank() int {
	if r.State == cmlist.Listening.String() {
		return 0
	}
	return 1
}

var threadGroup = regexp.MustCompile(`(?m)^Tgid:\s*(\d+)$`)

// ownerOf finds the process of a thread. The kernel names the thread that made an
// ID, which in a Go program is seldom the one whose number ps and kill know. If /proc
// hides the thread, its number is all that there is.
func ownerOf(thread int) owner {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", thread))
	match := threadGroup.FindSubmatch(status)
	if match == nil {
		return owner{PID: thread}
	}
	pid, _ := strconv.Atoi(string(match[1])) // it is all digits
	name, _ := os.ReadFile(fmt.Sprintf("/proc/%d/comm", pid))
	return owner{PID: pid, Process: printable(strings.TrimSuffix(string(name), "\n"))}
}

func formatConnections(reports []connectionReport) string {
	if len(reports) == 0 {
		return "No RDMA connection or listener.\n"
	}
	endpoint := func(a netip.AddrPort) string {
		if !a.IsValid() {
			return "-"
		}
		return a.String()
	}
	var b strings.Builder
	table := tabwriter.NewWriter(&b, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "STATE\tLOCAL\tPEER\tDEVICE\tPID\tPROCESS")
	for _, r := range reports {
		device, pid, process := printable(r.Device), "-", cmp.Or(r.Process, "-")
		if r.Port != 0 {
			device += fmt.Sprintf("/%d", r.Port)
		}
		if r.PID != 0 {
			pid = strconv.Itoa(r.PID)
		}
		if r.Kernel {
			process = "[" + process + "]"
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\t%s\n", r.State, endpoint(r.Local), endpoint(r.Peer), device, pid, process)
	}
	table.Flush()
	return b.String()
}
