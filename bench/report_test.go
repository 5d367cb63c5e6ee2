package main

import (
	"bytes"
	"encoding/xml"
	"strings"
	"testing"
	"time"
)

func seriesOf(k kind, size int, name string, times ...float64) *series {
	s := &series{work: work{Kind: k, Size: size, Conns: 1}, name: name}
	for _, ns := range times {
		s.results = append(s.results, result{1, figures{nsPerOp: ns, mbPerSec: 1e3 / ns, cgoPerOp: 2, farPrefix + cgoPerOp: 3}})
	}
	return s
}

func TestSpread(t *testing.T) {
	for want, times := range map[[3]float64][]float64{{2, 1, 9}: {9, 1, 2}, {3, 1, 9}: {4, 9, 1, 2}} {
		if median, least, most := seriesOf(pingPong, 1, "", times...).spread(nsPerOp); [3]float64{median, least, most} != want {
			t.Errorf("%v: got %v, %v to %v; want %v", times, median, least, most, want)
		}
	}
}

func TestPairsCombine(t *testing.T) {
	near := func(ops int, median float64) reply {
		return reply{
			Outcome: outcome{ops, 2 * time.Second, figures{medianNs: median}},
			Usage:   usage{CPU: 100, Counts: figures{cgoPerOp: 40}},
		}
	}
	far := reply{Usage: usage{CPU: 300, Counts: figures{cgoPerOp: 60}}}
	want := figures{opsPerSec: 20, medianNs: 6, cpuPerOp: 20, cgoPerOp: 2, farPrefix + cgoPerOp: 3}
	if r := combine([]reply{near(10, 5), near(30, 7)}, []reply{far, far}); r.ops != 40 || !nearlyEqual(r.figures, want) {
		t.Errorf("got %+v; want 40 operations and %v", r, want)
	}
}

func TestBriefTableGivesRatiosAndBothEnds(t *testing.T) {
	var b strings.Builder
	printBrief(&b, [][]*series{{seriesOf(pingPong, 64, "rdmanet", 1500), seriesOf(pingPong, 64, "tcp", 6000)}})
	const want = "PingPong/size=64/conns=1 rdmanet 1.50 2/3 tcp 6 (0.250) 2/3"
	if !strings.HasSuffix(strings.Join(strings.Fields(b.String()), " "), want) {
		t.Errorf("got:\n%s\nwant it to end with %q", &b, want)
	}
}

func TestPlotIsWellFormed(t *testing.T) {
	svg, err := drawPlot([][]*series{
		{seriesOf(pingPong, 1, "tcp", 1000)}, {seriesOf(pingPong, 4<<20, "tcp", 1e6, 2e6)}, {seriesOf(stream, 1, "rdmanet", 100)},
	})
	if err == nil {
		err = xml.Unmarshal(svg, new(struct{}))
	}
	if err != nil || bytes.Contains(svg, []byte("NaN")) || !bytes.Contains(svg, []byte(">4M<")) {
		t.Errorf("%v in:\n%s", err, svg)
	}
	if _, err := drawPlot([][]*series{{seriesOf(idle, 1, "tcp", 1)}}); err == nil {
		t.Error("a plot of nothing succeeded")
	}
}
