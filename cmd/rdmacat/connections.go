package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"regexp"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/rdmanet/rdmanet/internal/os/cmlist"
	"github.com/rdmanet/rdmanet/internal/status"
)

// askTimeout bounds the wait for all processes, however many do not answer.
const askTimeout = 10 * time.Second

// A connectionReport is one line of rdmacat connections.
type connectionReport struct {
	State  string         `json:"state"`
	Local  netip.AddrPort `json:"local,omitzero"`
	Peer   netip.AddrPort `json:"peer,omitzero"`
	Device string         `json:"device"`
	Port   uint32         `json:"port,omitzero"`
	owner

	// Only the process knows these.
	Network string `json:"network,omitzero"`
	Trunk   uint64 `json:"trunk,omitzero"`
	Stream  uint64 `json:"stream,omitzero"`
	Queued  int    `json:"queued,omitzero"`
}

// An owner is the process, or the module of the kernel, that has a connection.
type owner struct {
	PID     int    `json:"pid,omitzero"`
	Process string `json:"process,omitzero"` // without unprintable characters, since a process can choose its name
	Kernel  bool   `json:"kernel,omitzero"`
}

// describe names o in a sentence.
func (o owner) describe() string {
	if o.PID == 0 {
		return "a process"
	}
	return fmt.Sprintf("process %d (%s)", o.PID, cmp.Or(o.Process, "unknown"))
}

func runConnections(o *options) error {
	ctx, cancel := context.WithTimeout(context.Background(), askTimeout)
	defer cancel()
	replies, askErr := status.Collect(ctx)
	ids, err := cmlist.Read()
	switch {
	case err != nil && (askErr != nil || !errors.Is(err, cmlist.ErrNoList)):
		return fmt.Errorf("%w; connections over soft and tcp are TCP sockets, which ss -tp lists", err)
	case askErr != nil:
		fmt.Fprintf(os.Stderr, "rdmacat: no streams are listed: %v\n", askErr)
	}
	for _, r := range replies {
		if r.Err != nil {
			fmt.Fprintf(os.Stderr, "rdmacat: the streams of %v are not listed: %v\n", ownerOf(r.PID).describe(), r.Err)
		}
	}
	reports := reportConnections(ids, replies)
	if o.json {
		return printJSON(reports)
	}
	_, err = fmt.Fprint(stdout, formatConnections(reports))
	return err
}

var threadGroup = regexp.MustCompile(`(?m)^Tgid:\s*(\d+)$`)

// ownerOf finds the process of a thread. The kernel names the thread that made an
// ID, which in a Go program is seldom the one whose number ps and kill know. If /proc
// hides the thread, its number is all that there is.
func ownerOf(thread int) owner {
	text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", thread))
	match := threadGroup.FindSubmatch(text)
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
	var b strings.Builder
	table := tabwriter.NewWriter(&b, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "STATE\tLOCAL\tPEER\tDEVICE\tPID\tPROCESS\tNETWORK\tTRUNK\tSTREAM\tQUEUED")
	for _, r := range reports {
		device, process := printable(r.Device), r.Process
		if r.Port != 0 {
			device += fmt.Sprintf("/%d", r.Port)
		}
		if r.Kernel {
			process = "[" + process + "]"
		}
		fmt.Fprintln(table, strings.Join([]string{
			cell(r.State), cell(r.Local), cell(r.Peer), cell(device), cell(r.PID), cell(process),
			cell(r.Network), cell(r.Trunk), cell(r.Stream), cell(r.Queued),
		}, "\t"))
	}
	table.Flush()
	return b.String()
}

// cell returns a value as the table shows it, which is a dash if it is zero.
func cell[T comparable](value T) string {
	var zero T
	if value == zero {
		return "-"
	}
	return fmt.Sprint(value)
}
