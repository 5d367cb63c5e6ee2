package main

import "fmt"

// A client sets up one connection, and returns the operation that makes a request on it.
type client func(w *worker) (operation, error)

// startClients returns a request for each connection of the work. It has made
// each request once, because some clients connect only then.
func startClients(w *worker, newClient client) ([]operation, error) {
	ops := make([]operation, w.Conns)
	for i := range ops {
		var err error
		if ops[i], err = newClient(w); err != nil {
			return nil, err
		}
		if err := ops[i](); err != nil {
			return nil, err
		}
	}
	return ops, nil
}

// requesting returns a driver that keeps at most one request in flight on each connection.
func requesting(newClient client) driver {
	return func(w *worker) (outcome, error) {
		ops, err := startClients(w, newClient)
		if err != nil {
			return outcome{}, err
		}
		return w.measureLatency(wholeTrip, ops...)
	}
}

// checkAnswer returns an error unless an answer has the size of the work.
func (w *worker) checkAnswer(size int) error {
	if size != w.Size {
		return fmt.Errorf("an answer has %d bytes in place of %d", size, w.Size)
	}
	return nil
}
