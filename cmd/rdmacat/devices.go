package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"github.com/rdmanet/rdmanet/cm"
)

type deviceReport struct {
	Name  string       `json:"name"`
	Ports []portReport `json:"ports"`
}

type portReport struct {
	Number     int               `json:"number"`
	Transport  string            `json:"transport"`
	State      string            `json:"state"`
	Rate       int64             `json:"bits_per_second"`
	Interfaces []string          `json:"interfaces"`
	Addresses  []netip.Addr      `json:"addresses"`
	Counters   map[string]uint64 `json:"counters"`
}

// errorCounter picks out the counters of trouble. Each driver has names of its own.
var errorCounter = regexp.MustCompile(`(?i)err(or)?s?$|err(or)?s?_|discard|drop|down|duplicate|out_of|timeout|retr|nak|overrun|recovery`)

func runDevices(o *options) error {
	reports, err := reportDevices()
	if err != nil {
		return err
	}
	if o.json {
		return printJSON(reports)
	}
	_, err = fmt.Fprint(stdout, formatDevices(reports))
	return err
}

func reportDevices() ([]deviceReport, error) {
	devices, err := cm.Devices()
	if err != nil {
		return nil, err
	}
	// The lists are never nil, so that JSON has [] for none.
	reports := []deviceReport{}
	for _, d := range devices {
		report := deviceReport{Name: d.Name, Ports: []portReport{}}
		for _, p := range d.Ports {
			counters, err := d.Counters(p.Number)
			if err != nil {
				return nil, err
			}
			report.Ports = append(report.Ports, portReport{p.Number, p.Transport, p.State, p.Rate,
				append([]string{}, p.Interfaces...), append([]netip.Addr{}, p.Addrs...), counters})
		}
		reports = append(reports, report)
	}
	return reports, nil
}

func formatDevices(devices []deviceReport) string {
	if len(devices) == 0 {
		return "No RDMA device. soft:// needs none, and rdmacat --doctor says how to get one.\n"
	}
	var b strings.Builder
	list := func(label string, items []string, empty string) {
		fmt.Fprintf(&b, "  %-11s %s\n", label, cmp.Or(strings.Join(items, " "), empty))
	}
	for _, d := range devices {
		for _, p := range d.Ports {
			fmt.Fprintf(&b, "%s/%d: %s, %s, %g Gb/s\n", d.Name, p.Number, p.Transport, p.State, float64(p.Rate)/1e9)
			var addresses, troubles []string
			for _, addr := range p.Addresses {
				addresses = append(addresses, addr.String())
			}
			for _, name := range slices.Sorted(maps.Keys(p.Counters)) {
				if p.Counters[name] > 0 && errorCounter.MatchString(name) {
					troubles = append(troubles, fmt.Sprintf("%s=%d", name, p.Counters[name]))
				}
			}
			list("interfaces", p.Interfaces, "none")
			list("addresses", addresses, "none")
			if len(p.Counters) == 0 {
				list("errors", nil, "not counted by this driver")
			} else {
				list("errors", troubles, "none")
			}
		}
	}
	return b.String()
}

func printJSON(v any) error {
	encoder := json.NewEncoder(stdout)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false) // commands have && in them
	return encoder.Encode(v)
}
