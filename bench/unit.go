package main

import (
	"slices"
	"strings"
)

// A unit names a figure, as benchstat does. An operation is a message of a
// stream, or a whole round trip of any other work.
type unit string

const (
	nsPerOp    unit = "ns/op" // a mean; for PingPong this and the percentiles are one way
	medianNs   unit = "p50-ns"
	p99Ns      unit = "p99-ns"
	tailRatio  unit = "p99/p50"
	opsPerSec  unit = "ops/s"
	mbPerSec   unit = "MB/s"
	cpuPerOp   unit = "cpu-ns/op"   // of both ends together
	leastShare unit = "least-share" // the work of the slowest connection, divided by the mean of all

	streamsMBPerSec unit = "streams-MB/s" // of the streams that run beside the timed work
	trunks          unit = "trunks"       // that carry those streams and the work

	pinnedPerConn unit = "pinned-B/conn"
	heapPerConn   unit = "heap-B/conn"
	goroutines    unit = "goroutines"
	threads       unit = "threads"
	descriptors   unit = "descriptors"
)

// Each end measures these for itself. The far end's have farPrefix before their names.
const (
	farPrefix unit = "far-"

	allocsPerOp   unit = "allocs/op"
	cgoPerOp      unit = "cgo/op"
	armsPerOp     unit = "arms/op" // requests for an interrupt
	switchesPerOp unit = "switches/op"
	cpuPercent    unit = "cpu-%" // of one core
	tcpEchoP99    unit = "tcp-echo-p99-ns"
	timerP99      unit = "timer-late-p99-ns"
)

// compared reports whether the tables give a ratio between contenders for u.
func (u unit) compared() bool {
	speeds := []unit{nsPerOp, medianNs, p99Ns, opsPerSec, mbPerSec, streamsMBPerSec, cpuPerOp, tcpEchoP99, timerP99}
	return slices.Contains(speeds, unit(strings.TrimPrefix(string(u), string(farPrefix))))
}

type figures map[unit]float64

// add adds each figure of other, multiplied by weight, under its name with a prefix.
func (f figures) add(prefix unit, other figures, weight float64) {
	for u, v := range other {
		f[prefix+u] += v * weight
	}
}
