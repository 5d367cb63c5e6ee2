package main

import (
	"errors"
	"net"
	"sync"

	"github.com/rdmanet/rdmanet/rdmanet"
)

// connections is the list of a worker's connections. It does not wrap them, so it costs a message nothing.
type connections struct {
	mu  sync.Mutex // guards all
	all []net.Conn
}

// record takes the results of a dial or an accept, and returns them.
func (cs *connections) record(c net.Conn, err error) (net.Conn, error) {
	if err == nil {
		cs.mu.Lock()
		defer cs.mu.Unlock()
		cs.all = append(cs.all, c)
	}
	return c, err
}

// counts returns the sums of the running totals of rdmanet's connections.
func (cs *connections) counts() figures {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	f := figures{}
	for _, c := range cs.all {
		if c, ok := c.(*rdmanet.Conn); ok {
			s := c.Stats()
			f["calls/op"] += float64(s.DeviceCalls)
			f["doorbells/op"] += float64(s.Doorbells)
			f["completions/op"] += float64(s.Completions)
			f["frames/op"] += float64(s.FramesSent)
			f["parks/op"] += float64(s.Parks)
			f[armsPerOp] += float64(s.Arms)
		}
	}
	return f
}

// closeAll closes the connections that are still open, and forgets all of them.
func (cs *connections) closeAll() (err error) {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	for _, c := range cs.all {
		if closeErr := c.Close(); !errors.Is(closeErr, net.ErrClosed) {
			err = errors.Join(err, closeErr)
		}
	}
	cs.all = nil
	return err
}

// A recordingListener records each connection that it accepts.
type recordingListener struct {
	net.Listener
	conns *connections
}

func (l recordingListener) Accept() (net.Conn, error) { return l.conns.record(l.Listener.Accept()) }
