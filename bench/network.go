package main

import (
	"context"
	"log"
	"net"

	"github.com/rdmanet/rdmanet/rdmanet"
)

// A network makes the connections of a run.
type network struct {
	listen func(address string) (net.Listener, error)
	dial   func(address string) (net.Conn, error)

	fromRegion bool // a stream is written with WriteRegion
}

// A goNetwork is a contender that runs this program's own loops over a network.
type goNetwork struct {
	can  func(w work) bool
	open func(w work) network
}

// rdmanetNetwork returns the contender for a network of rdmanet.Dial, with the default Config.
func rdmanetNetwork(name string) goNetwork {
	return goNetwork{
		can: func(w work) bool { return !patterns[w.Kind].remoteMemory || name != "tcp" && w.Conns == 1 },
		open: func(w work) network {
			config := rdmanet.Config{RemoteMemory: patterns[w.Kind].remoteMemory}
			lc, d := rdmanet.ListenConfig{Config: config}, rdmanet.Dialer{Config: config}
			return network{
				listen: func(address string) (net.Listener, error) { return lc.Listen(context.Background(), name, address) },
				dial:   func(address string) (net.Conn, error) { return d.Dial(name, address) },
			}
		},
	}
}

// regionNetwork returns the contender that streams with WriteRegion in place of Write.
func regionNetwork(name string) goNetwork {
	return goNetwork{
		can: func(w work) bool { return w.Kind == stream },
		open: func(w work) network {
			n := rdmanetNetwork(name).open(w)
			n.fromRegion = true
			return n
		},
	}
}

func (n goNetwork) does(w work) bool { return n.can(w) }

func (goNetwork) run(far *farEnd, s *series) (r result, err error) {
	err = withTeam(far, s.work, func(t *team) (err error) {
		r, err = t.runPairs(s)
		return err
	})
	return r, err
}

func (n goNetwork) act(w *worker) (reply, error) {
	w.network, w.message = n.open(w.work), newMessage(w.Size)
	if w.Role == farRole {
		err := w.serve(patterns[w.Kind].serve)
		return reply{Usage: w.usage}, err
	}
	o, err := patterns[w.Kind].drive(w)
	if err == nil {
		err = w.conns.closeAll()
	}
	return reply{Outcome: o, Usage: w.usage}, err
}

// serve starts s, and returns when the timed part of the run is over.
func (w *worker) serve(s server) error {
	port, err := w.startServer(s, w.Port)
	if err != nil {
		return err
	}
	w.Port = port
	return w.metered(func() error {
		w.exchange(reply{})
		return nil
	})
}

// startServer runs s on a port until the process exits. It returns the port, which the system chooses in place of zero.
func (w *worker) startServer(s server, port int) (int, error) {
	ln, err := w.network.listen(address(w.Host, port))
	if err != nil {
		return 0, err
	}
	if w.Kind != dial && w.Kind != closed { // these must be able to free their closed connections
		ln = recordingListener{ln, &w.conns}
	}
	go func() { log.Fatalf("the far end of %v: %v", w.work, s(w, ln)) }()
	return ln.Addr().(*net.TCPAddr).Port, nil
}

// connect dials the far end, and records the connection so that it is counted and closed.
func (w *worker) connect() (net.Conn, error) {
	return w.conns.record(w.network.dial(address(w.Host, w.Port)))
}

// connectAll makes the connections of the work.
func (w *worker) connectAll() ([]net.Conn, error) {
	conns := make([]net.Conn, w.Conns)
	for i := range conns {
		var err error
		if conns[i], err = w.connect(); err != nil {
			return nil, err
		}
	}
	return conns, nil
}

// connected returns a driver that gives drive the connections of the work.
func connected(drive func(w *worker, conns []net.Conn) (outcome, error)) driver {
	return func(w *worker) (outcome, error) {
		conns, err := w.connectAll()
		if err != nil {
			return outcome{}, err
		}
		return drive(w, conns)
	}
}

// accepting returns a server that calls answer for each connection, in a goroutine of its own.
func accepting(answer func(w *worker, c net.Conn) error) server {
	return func(w *worker, ln net.Listener) error {
		for {
			c, err := ln.Accept()
			if err != nil {
				return err
			}
			go func() {
				defer c.Close()
				_ = answer(w, c) // the near end reports what went wrong
			}()
		}
	}
}
