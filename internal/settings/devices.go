package settings

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
)

// Devices holds the value of the key "device", and of rdmanet.Config's field. It selects
// what any one of its entries does, and everything if it is empty.
type Devices []device

// A device is one entry, of the form NAME[:PORT[:GID INDEX]].
type device struct {
	name     string
	port     int // or zero for any
	gidIndex int // or -1 for any
}

var errDevice = errors.New("want a device such as mlx5_1, with a port from 1 to 255 as in mlx5_1:1, or with a GID index from 0 to 255 too as in mlx5_1:1:3")

// ParseDevices reads entries with commas between them. A slash may stand for a colon,
// since errors and the rdma command write mlx5_1/1.
func ParseDevices(text string) (Devices, error) {
	if text = withoutSpaces(text); text == "" || meansDefault(strings.ToLower(text)) {
		return nil, nil
	}
	var all Devices
	for entry := range strings.SplitSeq(text, ",") {
		parts := strings.Split(strings.ReplaceAll(entry, "/", ":"), ":")
		if parts[0] == "" || len(parts) > 3 {
			return nil, errDevice
		}
		numbers := [2]int{0, -1}
		for i, part := range parts[1:] {
			n, err := strconv.ParseUint(part, 10, 8)
			if err != nil || i == 0 && n == 0 {
				return nil, errDevice
			}
			numbers[i] = int(n)
		}
		all = append(all, device{parts[0], numbers[0], numbers[1]})
	}
	return all, nil
}

func (s *Settings) setDevice(value string) error {
	devices, err := ParseDevices(value)
	if err == nil {
		s.Device = devices.String()
	}
	return err
}

func (d device) hasPort(name string, port int) bool {
	return strings.EqualFold(d.name, name) && (d.port == 0 || d.port == port)
}

// SelectsPort reports whether any GID of that port may be selected.
func (all Devices) SelectsPort(name string, port int) bool {
	for _, d := range all {
		if d.hasPort(name, port) {
			return true
		}
	}
	return len(all) == 0
}

// Selects reports whether a GID of that port is selected, and whether by its index.
func (all Devices) Selects(name string, port, gidIndex int) (ok, byIndex bool) {
	for _, d := range all {
		if d.hasPort(name, port) {
			ok, byIndex = ok || d.gidIndex < 0, byIndex || d.gidIndex == gidIndex
		}
	}
	return ok || byIndex || len(all) == 0, byIndex
}

// String returns text that ParseDevices reads back.
func (all Devices) String() string {
	entries := make([]string, len(all))
	for i, d := range all {
		if entries[i] = d.name; d.port > 0 {
			entries[i] += fmt.Sprint(":", d.port)
		}
		if d.gidIndex >= 0 {
			entries[i] += fmt.Sprint(":", d.gidIndex)
		}
	}
	return strings.Join(entries, ",")
}
