package main

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync/atomic"
	"time"
)

// maxSamples ends a latency test early, at 32 MiB of samples.
const maxSamples = 4 << 20

var benchTests = []benchRequest{
	{Magic: benchMagic, Echo: true, Size: 64},
	{Magic: benchMagic, Size: 64},
	{Magic: benchMagic, Size: 64 << 10},
}

// A speedReport is the results of all the tests with one peer.
type speedReport struct {
	Peer    string        `json:"peer"`
	Results []benchResult `json:"results"`
}

type benchResult struct {
	Test              string     `json:"test"`
	Size              uint32     `json:"message_bytes"`
	Messages          uint64     `json:"messages"`
	MessagesPerSecond float64    `json:"messages_per_second"`
	BitsPerSecond     float64    `json:"bits_per_second"`
	RoundTrip         *latencies `json:"round_trip_ns,omitempty"`
	LocalCores        float64    `json:"local_cpu_cores"`
	PeerCores         float64    `json:"peer_cpu_cores"`
}

type latencies struct {
	Min  time.Duration `json:"min"`
	P50  time.Duration `json:"p50"`
	P90  time.Duration `json:"p90"`
	P99  time.Duration `json:"p99"`
	P999 time.Duration `json:"p99.9"`
	Max  time.Duration `json:"max"`
}

// runBench is the client of --bench.
func runBench(ctx context.Context, o *options, p *peer) error {
	name := p.String()
	results, err := runTests(ctx, p, o.benchTime)
	if err != nil {
		return err
	}
	if o.json {
		return printJSON(speedReport{name, results})
	}
	_, err = fmt.Fprint(stdout, formatBench(name, results))
	return err
}

// runTests runs each test for the given time, and ends the connection.
func runTests(ctx context.Context, p *peer, length time.Duration) ([]benchResult, error) {
	var results []benchResult
	for _, request := range benchTests {
		result, err := runTest(p, request, length)
		if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			return nil, errNotBench
		}
		if err != nil {
			return nil, err
		}
		results = append(results, result)
	}
	return results, p.shutdown(ctx)
}

func runTest(p *peer, request benchRequest, length time.Duration) (result benchResult, err error) {
	var echoed benchRequest
	if err := binary.Write(p, binary.BigEndian, request); err != nil {
		return result, err
	}
	if err := binary.Read(p, binary.BigEndian, &echoed); err != nil {
		return result, err
	}
	if echoed != request {
		return result, errNotBench
	}

	before, err := cpuTime()
	if err != nil {
		return result, err
	}
	start := time.Now()
	messages, samples, err := sendMessages(p, request, length)
	if err != nil {
		return result, err
	}
	// The clock runs until the report, so that bytes still in buffers do not count.
	var report benchReport
	if err := binary.Read(p, binary.BigEndian, &report); err != nil {
		return result, err
	}
	elapsed := time.Since(start).Seconds()
	if report.Messages != messages || report.CPU < 0 {
		return result, fmt.Errorf("sent %d messages, but the peer reports %d, in %v", messages, report.Messages, report.CPU)
	}
	after, err := cpuTime()
	result = benchResult{
		Test: "stream", Size: request.Size, Messages: messages,
		MessagesPerSecond: float64(messages) / elapsed,
		BitsPerSecond:     float64(messages) * float64(request.Size) * 8 / elapsed,
		LocalCores:        (after - before).Seconds() / elapsed,
		PeerCores:         report.CPU.Seconds() / elapsed,
	}
	if request.Echo {
		result.Test, result.RoundTrip = "ping-pong", percentiles(samples)
	}
	return result, err
}

// sendMessages sends for the given time, and times each round trip if there are answers.
func sendMessages(p *peer, request benchRequest, length time.Duration) (messages uint64, samples []time.Duration, err error) {
	var over atomic.Bool // cheaper to look at than the clock
	defer time.AfterFunc(length, func() { over.Store(true) }).Stop()
	message, answer := make([]byte, request.Size), make([]byte, request.Size)
	for message[0] = 1; message[0] != 0; messages++ {
		if over.Load() || len(samples) == maxSamples-1 {
			message[0] = 0
		}
		var start time.Time
		if request.Echo {
			start = time.Now()
		}
		if _, err := p.Write(message); err != nil {
			return 0, nil, err
		}
		if request.Echo {
			if _, err := io.ReadFull(p, answer); err != nil {
				return 0, nil, err
			}
			samples = append(samples, time.Since(start))
			if answer[0] != 0 || !bytes.Equal(answer[1:], message[1:]) {
				return 0, nil, errDamagedMessage
			}
		}
	}
	return messages, samples, nil
}

// percentiles sorts samples, of which there is at least one, and picks by nearest rank.
func percentiles(samples []time.Duration) *latencies {
	slices.Sort(samples)
	at := func(perMille int64) time.Duration { return samples[(int64(len(samples))*perMille+999)/1000-1] }
	return &latencies{Min: samples[0], P50: at(500), P90: at(900), P99: at(990), P999: at(999), Max: at(1000)}
}

func formatBench(peer string, results []benchResult) string {
	var b strings.Builder
	fmt.Fprintf(&b, "%s\n%-10s %7s %12s %9s %9s %9s\n", peer, "test", "bytes", "messages/s", "Gb/s", "CPU here", "CPU there")
	for _, r := range results {
		fmt.Fprintf(&b, "%-10s %7d %12.0f %9.3f %8.0f%% %8.0f%%\n",
			r.Test, r.Size, r.MessagesPerSecond, r.BitsPerSecond/1e9, 100*r.LocalCores, 100*r.PeerCores)
	}
	micros := func(d time.Duration) float64 { return float64(d) / float64(time.Microsecond) }
	for _, r := range results {
		if l := r.RoundTrip; l != nil {
			fmt.Fprintf(&b, "round trip in µs: min %.1f, p50 %.1f, p90 %.1f, p99 %.1f, p99.9 %.1f, max %.1f\n",
				micros(l.Min), micros(l.P50), micros(l.P90), micros(l.P99), micros(l.P999), micros(l.Max))
		}
	}
	return b.String()
}
