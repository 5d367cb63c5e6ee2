//go:build linux && cgo

package ibverbs

// #include "library.h"
import "C"

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync"
)

// A portCache keeps what a device has said of its ports, since each query costs
// a NIC several commands to its firmware.
type portCache struct {
	mu      sync.Mutex // guards the rest; held during a query, so that one serves a burst of connections
	changes uint64     // the value of Changes before the ports were queried
	ports   map[uint8]Port
}

// Port describes the port with that number. It returns false if that cannot be queried.
func (c *Context) Port(number uint8) (Port, bool) {
	cache := &c.ports
	cache.mu.Lock()
	defer cache.mu.Unlock()
	if now := Changes(); now != cache.changes || cache.ports == nil {
		cache.changes, cache.ports = now, map[uint8]Port{}
	}
	port, ok := cache.ports[number]
	if !ok {
		if port, ok = c.queryPort(number); ok {
			cache.ports[number] = port
		}
	}
	return port, ok
}

func (c *Context) queryPort(number uint8) (Port, bool) {
	var attr C.struct_rn_ibv_port_attr
	if C.rn_ibv_query_port(c.c, C.uint8_t(number), &attr) != 0 {
		return Port{}, false
	}
	port := Port{
		Active:   attr.state >= C.RN_IBV_PORT_ACTIVE,
		Ethernet: attr.link_layer == C.RN_IBV_LINK_LAYER_ETHERNET,
		MTU:      128 << uint(attr.active_mtu),
		LID:      uint16(attr.lid),
		NeedsGRH: attr.flags&C.RN_IBV_QPF_GRH_REQUIRED != 0,
	}
	// The attributes give the rate in codes that grow with each generation of
	// links. Sysfs gives it as a number, or fails if there is no cable.
	text, _ := os.ReadFile(fmt.Sprintf("/sys/class/infiniband/%s/ports/%d/rate", c.name, number))
	rate, _, _ := strings.Cut(string(text), " Gb/sec")
	if gigabits, err := strconv.ParseFloat(rate, 64); err == nil {
		port.Rate = int64(gigabits * 1e9)
	}
	return port, true
}
