package main

import (
	"fmt"
	"io"
	"runtime"
	"slices"
	"strings"
	"text/tabwriter"
)

// A column is one figure of the brief table.
type column struct {
	title string
	unit  unit
	scale float64
}

const inMicros = 1e-3

var (
	rateColumn   = column{"a second", opsPerSec, 1}
	medianColumn = column{"p50 µs", medianNs, inMicros}
	p99Column    = column{"p99 µs", p99Ns, inMicros}
	countColumns = []column{{"allocs", allocsPerOp, 1}, {"cgo calls", cgoPerOp, 1}, {"interrupts", armsPerOp, 1}}

	neighbourColumns    = []column{rateColumn, {"TCP echo p99 µs", tcpEchoP99, inMicros}, {"timer lateness p99 µs", timerP99, inMicros}}
	underStreamsColumns = []column{rateColumn, medianColumn, p99Column, {"streams' MB/s", streamsMBPerSec, 1}, {"trunks", trunks, 1}}

	familyColumns = map[family][]column{
		latency:    append([]column{{"mean µs", nsPerOp, inMicros}, medianColumn, p99Column, {"p99 ÷ p50", tailRatio, 1}}, countColumns...),
		throughput: append([]column{{"MB/s", mbPerSec, 1}, {"least share", leastShare, 1}}, countColumns...),
		requests:   append([]column{rateColumn, medianColumn, p99Column, {"CPU µs", cpuPerOp, inMicros}}, countColumns...),
		quiet: {
			{"% of a core", cpuPercent, 1}, {"context switches", switchesPerOp, 1}, {"cgo calls", cgoPerOp, 1},
			{"pinned B each", pinnedPerConn, 1}, {"heap B each", heapPerConn, 1},
			{"goroutines", goroutines, 1}, {"threads", threads, 1}, {"descriptors", descriptors, 1},
		},
	}
)

// printBrief prints the medians of the main figures, with one line for each contender.
func printBrief(out io.Writer, table [][]*series) {
	fmt.Fprintf(out, "\nMedians, with %d cores and GOMAXPROCS %d at the near end. In brackets: the first contender ÷ this one.\n",
		runtime.NumCPU(), runtime.GOMAXPROCS(0))
	fmt.Fprintln(out, "A pair is near end/far end. Counts are per operation, CPU µs is of both ends, and PingPong's times are one way.")
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	defer w.Flush()
	var columns []column
	for _, rivals := range table {
		if next := columnsOf(rivals[0].work); !slices.Equal(next, columns) {
			columns = next
			printLine(w, "\nwork", "with", columns, func(c column) string { return c.title })
		}
		label := rivals[0].work.String()
		for _, s := range rivals {
			printLine(w, label, s.name, columns, func(c column) string { return c.cell(s, rivals[0]) })
			label = ""
		}
	}
}

func columnsOf(w work) []column {
	if w.Neighbours {
		return neighbourColumns
	}
	if w.Kind == echoUnderStreams {
		return underStreamsColumns
	}
	return familyColumns[patterns[w.Kind].family]
}

func printLine(out io.Writer, label, name string, columns []column, text func(column) string) {
	cells := []string{label, name}
	for _, c := range columns {
		cells = append(cells, text(c))
	}
	fmt.Fprintln(out, strings.Join(cells, "\t"))
}

func (c column) cell(s, first *series) string {
	var values, ratios []string
	for _, u := range []unit{c.unit, farPrefix + c.unit} {
		if !s.has(u) {
			continue
		}
		values = append(values, formatFigure(s.median(u)*c.scale))
		if ratio := s.ratio(first, u); ratio != "" {
			ratios = append(ratios, ratio)
		}
	}
	cell := strings.Join(values, "/")
	if len(ratios) > 0 {
		cell += " (" + strings.Join(ratios, "/") + ")"
	}
	return cell
}
