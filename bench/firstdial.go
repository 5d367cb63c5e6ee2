package main

import (
	"encoding/json"
	"log"
	"net"
	"time"
)

// driveFirstDials times a dial and an echo to each of several listeners that this process has
// not dialled before. It learns their ports over a connection to another listener, which also opens
// the device. No connection closes during the run, whose length is set by the number of listeners.
func driveFirstDials(w *worker) (outcome, error) {
	c, err := w.connect()
	if err != nil {
		return outcome{}, err
	}
	var ports []int
	if err := json.NewDecoder(c).Decode(&ports); err != nil {
		return outcome{}, err
	}
	samples, buf := make([]time.Duration, len(ports)), w.newBuffer()
	o := outcome{Ops: len(ports)}
	err = w.timed(func() error {
		for i, port := range ports {
			start := time.Now()
			c, err := w.conns.record(w.network.dial(address(w.Host, port)))
			if err == nil {
				err = sendAndReceive(c, w.message, buf, w.Size)
			}
			if err != nil {
				return err
			}
			samples[i] = time.Since(start)
			o.Elapsed += samples[i]
		}
		return nil
	})
	o.Figures = latencyFigures(samples, wholeTrip)
	return o, err
}

// answerWithListeners starts an echo server for each connection of the work, and sends their ports.
func answerWithListeners(w *worker, c net.Conn) error {
	ports := make([]int, w.Conns)
	for i := range ports {
		var err error
		if ports[i], err = w.startServer(accepting(answerEcho), 0); err != nil {
			log.Fatalf("the far end of %v: %v", w.work, err)
		}
	}
	if err := json.NewEncoder(c).Encode(ports); err != nil {
		return err
	}
	return answerEcho(w, c) // which keeps the connection open
}
