package main

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"runtime"
	"strings"
)

// A selftestReport is all that selftest prints.
type selftestReport struct {
	OK     bool          `json:"ok"`
	Peer   string        `json:"peer,omitempty"`
	Local  hostReport    `json:"local"`
	Remote *hostReport   `json:"remote,omitempty"` // nil if the listener never told
	Checks []check       `json:"checks"`
	Speeds []speedReport `json:"speeds,omitempty"`
}

// A hostReport describes one of the two hosts, after the run.
type hostReport struct {
	Version string   `json:"version"`
	Kernel  string   `json:"kernel,omitempty"`
	CPUs    int      `json:"cpus"`
	Details []string `json:"details,omitempty"` // lines about its devices, and the doctor's complaints
}

// reportHost describes this host, which has talked to peer at an address like a.
func reportHost(a address, peer string) hostReport {
	h := hostReport{Version: versionText(), Kernel: readLine("/proc/sys/kernel/osrelease"), CPUs: runtime.NumCPU()}
	if a.baseNetwork() == "soft" {
		return h
	}
	devices, err := reportDevices()
	if err != nil {
		h.Details = append(h.Details, "cannot list the devices: "+err.Error())
	}
	for _, d := range devices {
		h.Details = append(h.Details, lines(formatDevices([]deviceReport{d}))...)
		if hardware := describeHardware(d.Name); hardware != "" {
			h.Details = append(h.Details, fmt.Sprintf("  %-11s %s", "hardware", hardware))
		}
	}
	var peers []netip.Addr
	if addr, err := netip.ParseAddr(peer); err == nil {
		peers = append(peers, addr)
	}
	for _, f := range diagnose(a.baseNetwork(), peers) {
		if f.Failed || f.Advice != "" {
			h.Details = append(h.Details, fmt.Sprintf("--doctor says of %s: %s", f.Check, f.Detail))
		}
	}
	return h
}

// describeHardware gives what the kernel says of a device's make, which for a
// device in software is little or nothing.
func describeHardware(device string) string {
	folder := filepath.Join("/sys/class/infiniband", device)
	var facts []string
	if driver, err := os.Readlink(filepath.Join(folder, "device/driver")); err == nil {
		facts = append(facts, "driver="+filepath.Base(driver))
	}
	for _, name := range []string{"device/vendor", "device/device", "board_id", "fw_ver"} {
		if value := readLine(filepath.Join(folder, name)); value != "" {
			facts = append(facts, filepath.Base(name)+"="+value)
		}
	}
	return strings.Join(facts, " ")
}

// readLine returns the text of a short file, or "" if this system has no such file.
func readLine(path string) string {
	text, _ := os.ReadFile(path)
	return strings.TrimSpace(string(text))
}

func lines(text string) []string { return strings.Split(strings.TrimSuffix(text, "\n"), "\n") }

// add records how a step ended. shows is what it means if err is nil.
func (r *selftestReport) add(step, shows string, err error) {
	c := check{Name: step, Status: "ok", Detail: shows}
	if err != nil {
		c.Status, c.Detail = "failed", strings.Join(lines(err.Error()), "; ")
	}
	if errors.As(err, new(skipped)) {
		c.Status = "skipped"
	}
	r.Checks = append(r.Checks, c)
}

// failed returns the names of the steps that failed.
func (r *selftestReport) failed() (steps []string) {
	for _, c := range r.Checks {
		if c.Status == "failed" {
			steps = append(steps, c.Name)
		}
	}
	return steps
}

func (r *selftestReport) String() string {
	var b strings.Builder
	r.Local.format(&b, "This host")
	if r.Remote != nil {
		r.Remote.format(&b, "The listener")
	}
	b.WriteString("\n")
	for _, c := range r.Checks {
		c.Detail = printable(c.Detail)
		b.WriteString(formatChecks([]check{c}))
	}
	for _, s := range r.Speeds {
		b.WriteString("\n" + formatBench(s.Peer, s.Results))
	}
	if err := selftestError(r.failed()); err != nil {
		fmt.Fprintf(&b, "\n%v\n", err)
	} else {
		b.WriteString("\nselftest passed\n")
	}
	return b.String()
}

func (h *hostReport) format(b *strings.Builder, title string) {
	summary := fmt.Sprintf("%s: %s, %d CPUs", title, h.Version, h.CPUs)
	if h.Kernel != "" {
		summary += ", Linux " + h.Kernel
	}
	fmt.Fprintln(b, printable(summary))
	for _, line := range h.Details {
		fmt.Fprintln(b, " ", printable(line))
	}
}
