package integration

import (
	"fmt"
	"net/http"
	"regexp"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/rdmanet/rdmanet/rdmanet"
)

// rdmaCollector is the text of docs/deployment.md.

func rdmaCollector() prometheus.Collector {
	return prometheus.CollectorFunc(func(ch chan<- prometheus.Metric) {
		gauge := func(name, help string, v int64) {
			desc := prometheus.NewDesc("rdmanet_"+name, help, nil, nil)
			ch <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, float64(v))
		}
		counter := func(name, help string, v uint64) {
			desc := prometheus.NewDesc("rdmanet_"+name+"_total", help, nil, nil)
			ch <- prometheus.MustNewConstMetric(desc, prometheus.CounterValue, float64(v))
		}
		m := rdmanet.ReadMetrics()
		gauge("open_connections", "Connections, closed ones that linger included.", m.Open)
		gauge("trunks", "Queue pairs that carry them.", m.Trunks)
		gauge("pinned_bytes", "Memory registered with RDMA devices.", m.PinnedBytes)
		counter("dialed", "Connections made by a dial.", m.Dialed)
		counter("accepted", "Connections made by a listener.", m.Accepted)
		counter("refused", "Requests turned away or broken off.", m.Refused)
		counter("resets", "Connections that the peer reset or left.", m.Resets)
		counter("protocol_errors", "Peers that broke the protocol.", m.ProtocolErrors)
		counter("failures", "Silent peers and failed devices.", m.Failures)
		counter("unconfirmed", "Closes that could not confirm delivery.", m.Unconfirmed)
		counter("link_losses", "Queue pairs that failed under a trunk.", m.LinkLosses)
		counter("moves", "Trunks that went on over another card, or over TCP.", m.Moves)
		counter("returns", "Trunks that went on over their first card.", m.Returns)
		counter("stalls", "Writes that waited for credit.", m.Stalls)

		desc := prometheus.NewDesc("rdmanet_fallbacks_total", "Dials on auto that gave TCP.", []string{"reason"}, nil)
		f := m.Fallbacks
		for reason, v := range map[string]uint64{
			"unavailable": f.Unavailable, "refused": f.Refused, "timed_out": f.TimedOut, "other": f.Other,
		} {
			ch <- prometheus.MustNewConstMetric(desc, prometheus.CounterValue, float64(v), reason)
		}
	})
}

// The scrape's own connection must show in what it returns.
func TestPrometheus(t *testing.T) {
	registry := prometheus.NewPedanticRegistry()
	registry.MustRegister(rdmaCollector())
	before := rdmanet.ReadMetrics()
	s := startHTTP(t, plain, promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	_, page := s.fetch(t, http.MethodGet, "/", nil)

	pinned := "0"
	if network == "rdma" {
		pinned = "[1-9].*"
	}
	for _, line := range []string{
		fmt.Sprint("rdmanet_dialed_total ", before.Dialed+1),
		fmt.Sprint("rdmanet_accepted_total ", before.Accepted+1),
		fmt.Sprint(`rdmanet_fallbacks_total{reason="unavailable"} `, before.Fallbacks.Unavailable),
		"rdmanet_open_connections [1-9].*",
		"rdmanet_pinned_bytes " + pinned,
	} {
		if !regexp.MustCompile("(?m)^" + line + "$").Match(page) {
			t.Errorf("no line %q in\n%s", line, page)
		}
	}
}
