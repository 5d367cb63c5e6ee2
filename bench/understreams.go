package main

import (
	"errors"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

// The load of EchoUnderStreams is this many streams, with writes of this size.
const (
	loadStreams   = 4
	loadWriteSize = 64 << 10
)

// The first byte of each connection says what it is for.
const (
	forEchoes = 'e'
	forStream = 's'
)

// driveEchoUnderStreams makes every connection before the streams start. A dialer
// adds a trunk only while its present ones are busy, so they all share one.
func driveEchoUnderStreams(w *worker) (outcome, error) {
	streams := make([]net.Conn, loadStreams)
	for i := range streams {
		var err error
		if streams[i], err = w.connectFor(forStream); err != nil {
			return outcome{}, err
		}
	}
	ops, err := startClients(w, func(w *worker) (operation, error) {
		c, err := w.connectFor(forEchoes)
		return echoRequest(c, w.message, w.newBuffer()), err
	})
	if err != nil {
		return outcome{}, err
	}
	stop := saturate(streams)
	o, err := w.measureLatency(wholeTrip, ops...)
	rate, streamErr := stop()
	if err := errors.Join(err, streamErr); err != nil {
		return outcome{}, err
	}
	o.Figures[streamsMBPerSec] = rate
	if _, ofTrunks := w.conns.stats(); len(ofTrunks) > 0 {
		o.Figures[trunks] = float64(len(ofTrunks))
	}
	return o, nil
}

func (w *worker) connectFor(purpose byte) (net.Conn, error) {
	c, err := w.connect()
	if err == nil {
		_, err = c.Write([]byte{purpose})
	}
	return c, err
}

// saturate writes to each connection without a pause, until stop is called.
func saturate(conns []net.Conn) (stop func() (mbPerSecond float64, err error)) {
	var (
		stopped atomic.Bool
		writes  atomic.Int64
		writers sync.WaitGroup
	)
	message, errs, start := newMessage(loadWriteSize), make([]error, len(conns)), time.Now()
	for i, c := range conns {
		writers.Go(func() {
			for more := true; more; more = errs[i] == nil && !stopped.Load() {
				_, errs[i] = c.Write(message)
				writes.Add(1)
			}
		})
	}
	return func() (float64, error) {
		stopped.Store(true)
		writers.Wait()
		return float64(writes.Load()) * loadWriteSize / 1e6 / time.Since(start).Seconds(), errors.Join(errs...)
	}
}

func answerEchoOrStream(w *worker, c net.Conn) error {
	var purpose [1]byte
	if _, err := io.ReadFull(c, purpose[:]); err != nil {
		return err
	}
	if purpose[0] == forEchoes {
		return answerEcho(w, c)
	}
	for buf := make([]byte, loadWriteSize); ; {
		if _, err := c.Read(buf); err != nil {
			return err
		}
	}
}
