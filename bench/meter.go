package main

import (
	"bytes"
	"runtime"
	"runtime/pprof"
	"time"
)

// A usage is what one process used during the timed part of a run.
type usage struct {
	CPU     time.Duration // user and system time; zero where the system does not tell
	Counts  figures       // totals, which are still to be divided by the number of operations
	Figures figures
	Profile []byte
}

// A meter measures the usage of this process.
type meter struct {
	conns      *connections
	neighbours *neighbours   // nil unless the order asks for them
	profile    *bytes.Buffer // likewise

	// These are the readings at the start.
	counts   figures
	start    time.Time
	cpu      time.Duration
	switches int64
}

// startMeter reads the CPU time last, and stop reads it first, so that it leaves out the meter's own work.
func startMeter(o order, conns *connections) (m *meter, err error) {
	m = &meter{conns: conns}
	if o.Profile {
		m.profile = new(bytes.Buffer)
		if err := pprof.StartCPUProfile(m.profile); err != nil {
			return nil, err
		}
	}
	if o.Neighbours {
		if m.neighbours, err = startNeighbours(); err != nil {
			return nil, err
		}
	}
	m.counts, m.start = m.readCounts(), time.Now()
	m.cpu, m.switches = processUsage()
	return m, nil
}

func (m *meter) readCounts() figures {
	f := m.conns.counts()
	var mem runtime.MemStats
	runtime.ReadMemStats(&mem)
	f[allocsPerOp], f[cgoPerOp] = float64(mem.Mallocs), float64(runtime.NumCgoCall())
	return f
}

func (m *meter) stop() (u usage, err error) {
	cpu, switches := processUsage()
	elapsed := time.Since(m.start)
	u = usage{CPU: cpu - m.cpu, Counts: m.readCounts(), Figures: figures{}}
	u.Counts.add("", m.counts, -1)
	if m.neighbours != nil {
		if u.Figures, err = m.neighbours.stop(); err != nil {
			return usage{}, err
		}
	}
	if cpu > 0 {
		u.Counts[switchesPerOp] = float64(switches - m.switches)
		u.Figures[cpuPercent] = 100 * float64(u.CPU) / float64(elapsed)
	}
	if m.profile != nil {
		pprof.StopCPUProfile()
		u.Profile = m.profile.Bytes()
	}
	return u, nil
}
