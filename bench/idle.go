package main

import (
	"os"
	"runtime"
	"time"

	"github.com/rdmanet/rdmanet/rdmanet"
)

// driveIdle reports what connections cost while they do nothing.
// To include the probes, a run must be longer than the keepalive time.
func driveIdle(w *worker) (outcome, error) {
	before := liveHeap()
	if _, err := w.connectAll(); err != nil {
		return outcome{}, err
	}
	o, err := measureQuiet(w)
	if err != nil {
		return o, err
	}
	o.Figures[pinnedPerConn] = float64(rdmanet.ReadMetrics().PinnedBytes) / float64(w.Conns)
	o.Figures[heapPerConn] = (liveHeap() - before) / float64(w.Conns)
	return o, nil
}

// driveClosed reports what a process costs after its connections have been used
// and closed. The near end then has nothing open, and the far end only its listener.
func driveClosed(w *worker) (outcome, error) {
	if _, err := startClients(w, echoClient); err != nil {
		return outcome{}, err
	}
	if err := w.conns.closeAll(); err != nil {
		return outcome{}, err
	}
	return measureQuiet(w)
}

// measureQuiet does nothing for the length of a run, which counts as one operation.
// It first waits, since a device stays open for a while after its last connection.
func measureQuiet(w *worker) (outcome, error) {
	time.Sleep(w.Settle)
	err := w.timed(func() error {
		time.Sleep(w.Length)
		return nil
	})
	f := figures{goroutines: float64(runtime.NumGoroutine())}
	for u, dir := range map[unit]string{threads: "/proc/self/task", descriptors: "/proc/self/fd"} {
		if entries, err := os.ReadDir(dir); err == nil { // only Linux has these
			f[u] = float64(len(entries))
		}
	}
	return outcome{Ops: 1, Figures: f}, err
}

func liveHeap() float64 {
	runtime.GC()
	var mem runtime.MemStats
	runtime.ReadMemStats(&mem)
	return float64(mem.HeapAlloc)
}
