package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/rdmanet/rdmanet/internal/status"
)

// This file gives the metrics of the processes that use rdmanet to Prometheus, in its text format.

// A family is one metric, with a sample for each process, or several that differ in labels.
type family struct {
	name, help string // the name of a counter ends in _total
	samples    func(*status.Metrics) []sample
}

type sample struct {
	labels string // beyond those of the process
	value  float64
}

func single[T int64 | uint64](name, help string, value func(*status.Metrics) T) family {
	return family{name, help, func(m *status.Metrics) []sample { return []sample{{value: float64(value(m))}} }}
}

// families are those of the collector in docs/deployment.md.
var families = []family{
	single("open_connections", "Connections, closed ones that linger included.", func(m *status.Metrics) int64 { return m.Open }),
	single("trunks", "Queue pairs that carry them.", func(m *status.Metrics) int64 { return m.Trunks }),
	single("pinned_bytes", "Memory registered with RDMA devices.", func(m *status.Metrics) int64 { return m.PinnedBytes }),
	single("dialed_total", "Connections made by a dial.", func(m *status.Metrics) uint64 { return m.Dialed }),
	single("accepted_total", "Connections made by a listener.", func(m *status.Metrics) uint64 { return m.Accepted }),
	single("refused_total", "Requests turned away or broken off.", func(m *status.Metrics) uint64 { return m.Refused }),
	single("resets_total", "Connections that the peer reset or left.", func(m *status.Metrics) uint64 { return m.Resets }),
	single("protocol_errors_total", "Peers that broke the protocol.", func(m *status.Metrics) uint64 { return m.ProtocolErrors }),
	single("failures_total", "Silent peers and failed devices.", func(m *status.Metrics) uint64 { return m.Failures }),
	single("unconfirmed_total", "Closes that could not confirm delivery.", func(m *status.Metrics) uint64 { return m.Unconfirmed }),
	single("link_losses_total", "Queue pairs that failed under a trunk.", func(m *status.Metrics) uint64 { return m.LinkLosses }),
	single("moves_total", "Trunks that went on over another card, or over TCP.", func(m *status.Metrics) uint64 { return m.Moves }),
	single("returns_total", "Trunks that went on over their first card.", func(m *status.Metrics) uint64 { return m.Returns }),
	single("stalls_total", "Writes that waited for credit.", func(m *status.Metrics) uint64 { return m.Stalls }),
	{"fallbacks_total", "Dials on auto that gave TCP.", func(m *status.Metrics) []sample {
		f := m.Fallbacks
		return []sample{
			{`,reason="unavailable"`, float64(f.Unavailable)}, {`,reason="refused"`, float64(f.Refused)},
			{`,reason="timed_out"`, float64(f.TimedOut)}, {`,reason="other"`, float64(f.Other)},
		}
	}},
}

var labelEscapes = strings.NewReplacer(`\`, `\\`, `"`, `\"`) // a process's name has no line feed

// formatMetrics adds up the replies of each process, which has two if rdmago has built it and it
// also imports rdmanet.
func formatMetrics(replies []status.Reply) string {
	processes := make([]string, len(replies))
	for i, r := range replies {
		processes[i] = fmt.Sprintf(`pid="%d",process="%s"`, r.PID, labelEscapes.Replace(ownerOf(r.PID).Process))
	}
	var b strings.Builder
	for _, f := range families {
		kind := "gauge"
		if strings.HasSuffix(f.name, "_total") {
			kind = "counter"
		}
		fmt.Fprintf(&b, "# HELP rdmanet_%s %s\n# TYPE rdmanet_%[1]s %[3]s\n", f.name, f.help, kind)
		var series []string
		sums := map[string]float64{}
		for i, r := range replies {
			if r.Metrics == nil {
				continue
			}
			for _, s := range f.samples(r.Metrics) {
				labels := processes[i] + s.labels
				if _, seen := sums[labels]; !seen {
					series = append(series, labels)
				}
				sums[labels] += s.value
			}
		}
		for _, labels := range series {
			fmt.Fprintf(&b, "rdmanet_%s{%s} %.0f\n", f.name, labels, sums[labels])
		}
	}
	return b.String()
}

func writeMetrics(ctx context.Context, w io.Writer) error {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	replies, err := status.Collect(ctx)
	if err != nil {
		return err
	}
	for _, r := range replies {
		if r.Err != nil {
			log.Printf("%v is left out: %v", ownerOf(r.PID).describe(), r.Err)
		}
	}
	_, err = io.WriteString(w, formatMetrics(replies))
	return err
}

// runMetrics prints the metrics, or with --http serves them until a signal comes.
func runMetrics(ctx context.Context, o *options) error {
	if o.httpAddress == "" {
		return writeMetrics(ctx, stdout)
	}
	l, err := new(net.ListenConfig).Listen(ctx, "tcp", o.httpAddress)
	if err != nil {
		return err
	}
	o.logVerbose("listening on http://%s", l.Addr())
	scraping := make(chan struct{}, 1) // one scrape at a time, since each asks every process
	server := http.Server{ReadHeaderTimeout: 10 * time.Second, WriteTimeout: 2 * askTimeout, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		scraping <- struct{}{}
		defer func() { <-scraping }()
		w.Header().Set("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
		if err := writeMetrics(r.Context(), w); err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
		}
	})}
	context.AfterFunc(ctx, func() { server.Close() })
	if err = server.Serve(l); errors.Is(err, http.ErrServerClosed) {
		return nil
	}
	return err
}
