package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"math"
	"os/exec"
	"strconv"
	"strings"
	"time"
)

// A program is a contender that is somebody else's benchmark, run as it comes.
type program struct {
	// command returns the server's command line, or nil if it does not do the work.
	command func(o order) []string

	// host returns what the client adds to it.
	host func(host string) []string

	// parse reads the last row of figures that the client prints.
	parse func(w work, row []string) (figures, error)
}

// rstream is rsocket's benchmark. It sends Count messages each way, Iterations times.
var rstream = &program{
	command: func(o order) []string {
		count, iterations := o.Count/2, 1
		if o.Kind == pingPong {
			count, iterations = 1, o.Count/2
		} else if o.Kind != stream {
			return nil
		}
		return strings.Fields(fmt.Sprintf("rstream -p %d -S %d -C %d -I %d", o.Port, o.Size, count, iterations))
	},
	host: func(host string) []string { return []string{"-s", host} },
	parse: func(w work, row []string) (figures, error) {
		// The row ends with Gb/s and µs a transfer. Both have two decimals, so the larger is the finer.
		gigabits, rateErr := strconv.ParseFloat(row[len(row)-2], 64)
		micros, timeErr := strconv.ParseFloat(row[len(row)-1], 64)
		if gigabits > micros {
			return figures{nsPerOp: float64(8*w.Size) / gigabits}, timeErr
		}
		return figures{nsPerOp: micros * 1e3}, errors.Join(rateErr, timeErr)
	},
}

// perftest is raw verbs.
var perftest = &program{
	command: func(o order) []string {
		name := map[kind]string{
			pingPong: "ib_send_lat", stream: "ib_send_bw", read: "ib_read_lat", fetchAdd: "ib_atomic_lat", write: "ib_write_bw",
		}[o.Kind]
		if name == "" {
			return nil
		}
		line := fmt.Sprintf("%s -R -F -p %d -n %d", name, o.Port, o.Count)
		if o.Kind != fetchAdd {
			line += fmt.Sprintf(" -s %d", o.Size)
		}
		if strings.HasSuffix(name, "_bw") {
			line += " --noPeak" // whose search takes quadratic time
		}
		return strings.Fields(line)
	},
	host: func(host string) []string { return []string{host} },
	parse: func(w work, row []string) (figures, error) {
		var v [8]float64
		for i := range min(len(row), len(v)) {
			var err error
			if v[i], err = strconv.ParseFloat(row[i], 64); err != nil {
				return nil, err
			}
		}
		switch {
		case w.Kind != stream && w.Kind != write: // bytes, count, least, most, median, mean, deviation, 99th percentile
			return figures{nsPerOp: v[5] * 1e3, medianNs: v[4] * 1e3, p99Ns: v[7] * 1e3}, nil
		case w.Size < 4096: // bytes, count, peak, MiB/s, million messages/s; take the finer
			return figures{nsPerOp: 1e3 / v[4]}, nil
		}
		return figures{nsPerOp: float64(w.Size) / (v[3] * (1 << 20)) * 1e9}, nil
	},
}

func (p *program) does(w work) bool {
	return w.Conns == 1 && w.Pairs <= 1 && !w.Neighbours && p.command(order{work: w}) != nil
}

// run picks a count that takes about as long as the other contenders' runs, from
// the last run or from a short one. A run that turns out much too short is repeated.
func (p *program) run(far *farEnd, s *series) (r result, err error) {
	const least, attempts = 20, 3
	if n := len(s.results); n > 0 {
		r = s.results[n-1]
	} else if r, err = p.runCount(far, s, min(1000, max(least, 16<<20/s.work.Size))); err != nil {
		return result{}, err
	}
	length := float64(s.work.Length)
	for range attempts {
		r, err = p.runCount(far, s, max(least, int(length/r.figures[nsPerOp])))
		if err != nil || float64(r.ops)*r.figures[nsPerOp] > length/4 {
			break
		}
	}
	return r, err
}

// runCount repeats a run in which perftest could not calibrate its clock, which
// happens on a busy machine and makes its figures infinite.
func (p *program) runCount(far *farEnd, s *series, count int) (result, error) {
	for attempt := 1; ; attempt++ {
		output, err := p.execute(far, s, count)
		if err != nil {
			return result{}, err
		}
		f, err := p.parseOutput(s.work, output)
		if err == nil || attempt == 10 || !strings.Contains(output, "Correlation coefficient") {
			return result{count, f}, err
		}
		log.Printf("%s could not calibrate its clock, and runs again", s.name)
	}
}

func (p *program) execute(far *farEnd, s *series, count int) (string, error) {
	var output []byte
	err := withTeam(far, s.work, func(t *team) error {
		_, o, err := t.addFarEnd(order{work: s.work, With: s.name, Count: count})
		if err != nil {
			return err
		}
		line := append(p.command(o), p.host(far.host)...)
		return patiently(func() (err error) {
			ctx, cancel := context.WithTimeout(context.Background(), time.Minute+10*o.Length)
			defer cancel()
			if output, err = exec.CommandContext(ctx, line[0], line[1:]...).CombinedOutput(); err != nil {
				return fmt.Errorf("%s: %w\n%s", strings.Join(line, " "), err, output)
			}
			return nil
		})
	})
	return string(output), err
}

func (p *program) parseOutput(w work, output string) (figures, error) {
	var last figures
	for line := range strings.Lines(output) {
		if row := strings.Fields(line); len(row) >= 5 {
			if f, err := p.parse(w, row); err == nil && f[nsPerOp] > 0 && !math.IsInf(f[nsPerOp], 0) {
				last = f
			}
		}
	}
	if last == nil {
		return nil, fmt.Errorf("no figures in:\n%s", output)
	}
	return last, nil
}

// act starts the program's server, which ends at the latest with the worker.
func (p *program) act(w *worker) (reply, error) {
	line := p.command(w.order)
	cmd := exec.CommandContext(w.ctx, line[0], line[1:]...)
	if err := cmd.Start(); err != nil {
		return reply{}, err
	}
	w.children.Go(func() { _ = cmd.Wait() }) // the client reports what went wrong
	return reply{Port: w.Port}, nil
}
