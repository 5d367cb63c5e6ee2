package main

import (
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// An outcome is what the near end did in the timed part of a run.
type outcome struct {
	Ops     int
	Elapsed time.Duration // zero for a work that has no rate
	Figures figures
}

// A period is the time for which the loops run.
type period struct {
	start  time.Time
	length time.Duration
}

// now reads only the monotonic clock, which takes half as long as time.Now.
func (p period) now() time.Duration { return time.Since(p.start) }

// over returns a flag that is set when the period ends. It is for loops whose
// operations are so short that reading the clock would show in the result.
func (p period) over() *atomic.Bool {
	var flag atomic.Bool
	time.AfterFunc(p.length-p.now(), func() { flag.Store(true) })
	return &flag
}

// A loop works on connection i for a period, and returns how many operations it did.
type loop func(i int, p period) (ops int, err error)

// runLoops runs l on n connections at once.
func runLoops(n int, length time.Duration, l loop) (outcome, error) {
	counts, errs := make([]int, n), make([]error, n)
	p := period{time.Now(), length}
	var loops sync.WaitGroup
	for i := range n {
		loops.Go(func() { counts[i], errs[i] = l(i, p) })
	}
	loops.Wait()
	o := outcome{Elapsed: p.now(), Figures: figures{}}
	for _, count := range counts {
		o.Ops += count
	}
	o.Figures[nsPerOp] = float64(o.Elapsed) / float64(o.Ops)
	if n > 1 {
		o.Figures[leastShare] = float64(slices.Min(counts)*n) / float64(o.Ops)
	}
	return o, errors.Join(errs...)
}

// warmUpShare is the length of a run divided by that of its warm-up.
const warmUpShare = 4

// measure runs l on every connection at once: first to warm up, and then timed.
// In between it calls warmed, unless that is nil.
func (w *worker) measure(l loop, warmed func()) (o outcome, err error) {
	if _, err := runLoops(w.Conns, w.Length/warmUpShare, l); err != nil {
		return outcome{}, err
	}
	if warmed != nil {
		warmed()
	}
	err = w.timed(func() (err error) {
		o, err = runLoops(w.Conns, w.Length, l)
		return err
	})
	return o, err
}

// An operation is one step of the work on one connection, such as a request and its answer.
type operation func() error

// These say by what measureLatency divides the time of an operation.
const (
	wholeTrip = 1
	oneWay    = 2
)

// measureLatency repeats each operation in a goroutine of its own, and times every call.
func (w *worker) measureLatency(divisor float64, ops ...operation) (outcome, error) {
	samples := make([][]time.Duration, len(ops))
	o, err := w.measure(func(i int, p period) (_ int, err error) {
		if w.Rate > 0 {
			samples[i], err = samplePaced(samples[i], ops[i], p, func(n int) time.Duration {
				return time.Duration(n*len(ops)+i) * time.Second / time.Duration(w.Rate)
			})
		} else {
			samples[i], err = sampleBackToBack(samples[i], ops[i], p)
		}
		return len(samples[i]), err
	}, func() {
		for i, warmUp := range samples {
			// The timed part should neither allocate nor touch a new page to store a sample.
			room := make([]time.Duration, (len(warmUp)+8)*warmUpShare*3/2)
			clear(room)
			samples[i] = room[:0]
		}
	})
	if err != nil {
		return o, err
	}
	maps.Copy(o.Figures, latencyFigures(slices.Concat(samples...), divisor))
	return o, nil
}

// latencyFigures sorts the samples, and returns their statistics with each time divided by divisor.
func latencyFigures(samples []time.Duration, divisor float64) figures {
	mean, median, p99 := summarize(samples)
	return figures{nsPerOp: mean / divisor, medianNs: median / divisor, p99Ns: p99 / divisor, tailRatio: p99 / max(median, 1)}
}

// sampleBackToBack calls op at least once and without a pause, and reads the clock once for each call.
func sampleBackToBack(samples []time.Duration, op operation, p period) ([]time.Duration, error) {
	for last := p.now(); ; {
		err := op()
		now := p.now()
		samples, last = append(samples, now-last), now
		if err != nil || now >= p.length {
			return samples, err
		}
	}
}

// samplePaced makes call n of op when it is due, or as soon after that as it can.
// A sample starts at the call, so it does not include the lateness of the timer.
func samplePaced(samples []time.Duration, op operation, p period, due func(n int) time.Duration) ([]time.Duration, error) {
	for n := 0; ; n++ {
		time.Sleep(min(due(n), p.length) - p.now())
		start := p.now()
		if due(n) >= p.length || n > 0 && start >= p.length {
			return samples, nil
		}
		if err := op(); err != nil {
			return samples, err
		}
		samples = append(samples, p.now()-start)
	}
}

// summarize sorts the samples, and returns their statistics in nanoseconds.
func summarize(samples []time.Duration) (mean, median, p99 float64) {
	slices.Sort(samples)
	var sum time.Duration
	for _, d := range samples {
		sum += d
	}
	n := len(samples)
	return float64(sum) / float64(n), float64(samples[n/2]), float64(samples[n*99/100])
}
