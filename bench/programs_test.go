package main

import (
	"maps"
	"math"
	"testing"
)

func nearlyEqual(a, b figures) bool {
	return maps.EqualFunc(a, b, func(x, y float64) bool { return math.Abs(x-y) <= 1e-9*math.Abs(y) })
}

func TestFiguresOfOtherPrograms(t *testing.T) {
	const (
		rstreamHead   = "name bytes xfers iters total time Gb/sec usec/xfer\n"
		latencyHead   = " #bytes #iterations t_min[usec] t_max[usec] t_typical[usec] t_avg[usec] t_stdev[usec] 99% 99.9%\n"
		bandwidthHead = " #bytes #iterations BW peak[MB/sec] BW average[MB/sec] MsgRate[Mpps]\n"
	)
	for _, tc := range []struct {
		program *program
		kind    kind
		size    int
		output  string
		want    figures
	}{
		{rstream, pingPong, 64, rstreamHead + "custom 64 1 100 12k 0.02s 0.01 77.04\n", figures{nsPerOp: 77_040}},
		{rstream, stream, 64, rstreamHead + "custom 64 1m 1 122m 0.26s 4.00 0.13\n", figures{nsPerOp: 128}},
		{
			perftest, pingPong, 64, latencyHead + " 64 100 26.41 1286.87 55.74 \t 66.02 \t70.58 310.50 1286.87\n---\n",
			figures{nsPerOp: 66_020, medianNs: 55_740, p99Ns: 310_500},
		},
		{perftest, stream, 65536, bandwidthHead + " 65536 100 0.00 62.50 \t 0.001000\n", figures{nsPerOp: 1e6}},
		{perftest, stream, 64, bandwidthHead + " 64 1000 0.00 1.53 \t 0.025000\n", figures{nsPerOp: 40_000}},
	} {
		if f, err := tc.program.parseOutput(work{Kind: tc.kind, Size: tc.size}, tc.output); err != nil || !nearlyEqual(f, tc.want) {
			t.Errorf("%q: got %v, %v; want %v", tc.output, f, err, tc.want)
		}
	}
	for _, output := range []string{bandwidthHead, bandwidthHead + " 64 1000 0.00 0.00 0.000000\n"} {
		if f, err := perftest.parseOutput(work{Kind: stream, Size: 64}, output); err == nil {
			t.Errorf("%q gave %v", output, f)
		}
	}
}
