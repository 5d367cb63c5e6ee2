package main

import (
	"errors"
	"net"
	"reflect"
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

// stats returns the Stats of rdmanet's connections, and for each of their trunks those of one connection.
func (cs *connections) stats() (ofConns, ofTrunks []rdmanet.Stats) {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	seen := map[uint64]bool{}
	for _, c := range cs.all {
		if c, ok := c.(*rdmanet.Conn); ok {
			s := c.Stats()
			ofConns = append(ofConns, s)
			if trunk := trunkOf(s); trunk == 0 || !seen[trunk] {
				seen[trunk], ofTrunks = true, append(ofTrunks, s)
			}
		}
	}
	return ofConns, ofTrunks
}

// trunkOf returns s.Trunk. The baseline has no such field, and shares nothing, so there it returns zero.
func trunkOf(s rdmanet.Stats) uint64 {
	if field := reflect.ValueOf(s).FieldByName("Trunk"); field.IsValid() {
		return field.Uint()
	}
	return 0
}

// counts returns the sums of the running totals of rdmanet's connections and their trunks.
func (cs *connections) counts() figures {
	f := figures{}
	ofConns, ofTrunks := cs.stats()
	for _, s := range ofConns {
		f["frames/op"] += float64(s.FramesSent)
		f["parks/op"] += float64(s.Parks)
	}
	for _, s := range ofTrunks {
		f["calls/op"] += float64(s.DeviceCalls)
		f["doorbells/op"] += float64(s.Doorbells)
		f["completions/op"] += float64(s.Completions)
		f[armsPerOp] += float64(s.Arms)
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
