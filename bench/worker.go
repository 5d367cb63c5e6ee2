package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"sync"
)

// A worker is a process that does one end of one run.
type worker struct {
	order
	ctx      context.Context // done when the process is about to exit
	children sync.WaitGroup  // the programs that it has started
	messages chan string
	network  network
	message  []byte // what all its connections send; nobody changes it
	conns    connections
	usage    usage // of the timed part
}

// runWorker carries out one order, and returns when standard input ends, even in the middle of a run.
func runWorker() error {
	ctx, cancel := context.WithCancel(context.Background())
	w := &worker{ctx: ctx, messages: make(chan string, 2)}
	defer w.children.Wait()
	defer cancel()
	input := json.NewDecoder(io.LimitReader(os.Stdin, 1<<20))
	if err := input.Decode(&w.order); err != nil {
		return err
	}
	go func() {
		last, err := w.act()
		if err != nil {
			last = reply{Error: fmt.Sprintf("the %s end: %v", w.Role, err)}
		}
		w.reply(last)
	}()
	for range cap(w.messages) {
		var message string
		if input.Decode(&message) != nil {
			return nil
		}
		w.messages <- message
	}
	_ = input.Decode(new(string)) // nothing but the end of the input follows
	return nil
}

func (w *worker) act() (reply, error) {
	if w.Role == busyRole {
		go func() {
			for w.ctx.Err() == nil { //nolint:revive // The loop exists to use a core.
			}
		}()
		return reply{}, nil
	}
	c := contenders[w.With]
	if w.check() != nil || c == nil || !c.does(w.work) {
		return reply{}, fmt.Errorf("%q does not do %v", w.With, w.work)
	}
	return c.act(w)
}

func (w *worker) reply(r reply) {
	encoded, err := json.Marshal(r)
	if err != nil {
		encoded, _ = json.Marshal(reply{Error: err.Error()})
	}
	_, _ = os.Stdout.Write(append(encoded, '\n')) // if nobody reads it, the input ends too
}

// exchange sends a reply and waits for the next message.
func (w *worker) exchange(r reply) {
	w.reply(r)
	<-w.messages
}

// metered says that the worker is ready, waits for the start, and records what the process uses during f.
func (w *worker) metered(f func() error) error {
	w.exchange(reply{Port: w.Port})
	m, err := startMeter(w.order, &w.conns)
	if err != nil {
		return err
	}
	if err := f(); err != nil {
		return err
	}
	w.usage, err = m.stop()
	return err
}

// timed runs f as the timed part of the near end.
func (w *worker) timed(f func() error) error {
	if err := w.metered(f); err != nil {
		return err
	}
	w.exchange(reply{})
	return nil
}
