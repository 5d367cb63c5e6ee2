package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"time"
)

// A worker reads JSON on its standard input and writes a reply to each message:
//
//	order   It sets up and warms up, and then replies.
//	start   It starts to measure. The far end replies at once, and the near end when the run is over.
//	stop    It replies with what it has measured.
//
// It exits when its standard input ends.
const (
	startMessage = "start"
	stopMessage  = "stop"
)

// A role is a worker's part in a run.
type role string

const (
	nearRole role = "near" // dials and drives the work
	farRole  role = "far"  // listens and answers
	busyRole role = "busy" // keeps a core busy
)

// An order tells a worker what to do.
type order struct {
	work
	Role    role
	With    string // the contender
	Host    string
	Port    int
	Count   int           // for a program that runs by count
	Settle  time.Duration // how long a quiet work waits before it measures
	Profile bool
}

// A reply is a worker's answer to one message.
type reply struct {
	Error   string
	Port    int // on which the far end listens
	Outcome outcome
	Usage   usage
}

// A link is a line to one worker.
type link struct {
	in    io.WriteCloser
	out   io.Reader
	close func() error // ends the worker, and waits until it has exited

	replies *json.Decoder
}

// workerVariable, in the environment, makes this program a worker.
const workerVariable = "RDMANET_BENCH_WORKER"

func isWorker() bool { return os.Getenv(workerVariable) != "" }

// startWorker starts a worker on this host, for the contender of that name.
func startWorker(with string) (*link, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	cmd := exec.Command(self)
	cmd.Env, cmd.Stderr = append(os.Environ(), workerVariable+"=1"), os.Stderr
	if v, ok := contenders[with].(variant); ok {
		v.adjust(cmd)
	}
	in, inErr := cmd.StdinPipe()
	out, outErr := cmd.StdoutPipe()
	if err := errors.Join(inErr, outErr); err != nil {
		return nil, err
	}
	return &link{in: in, out: out, close: func() error {
		_ = in.Close() // it fails only if it is closed already
		_, err := io.Copy(io.Discard, out)
		return errors.Join(err, cmd.Wait())
	}}, cmd.Start()
}

func (l *link) send(message any) error { return json.NewEncoder(l.in).Encode(message) }

func (l *link) receive() (r reply, err error) {
	if l.replies == nil {
		l.replies = json.NewDecoder(l.out)
	}
	if err := l.replies.Decode(&r); err != nil {
		return r, fmt.Errorf("a worker did not reply: %w", err)
	}
	if r.Error != "" {
		return r, errors.New(r.Error)
	}
	return r, nil
}

// callAll sends message to every worker before it waits for any, so that they act at the same time.
func callAll(links []*link, message any) ([]reply, error) {
	for _, l := range links {
		if err := l.send(message); err != nil {
			return nil, err
		}
	}
	replies := make([]reply, len(links))
	for i, l := range links {
		var err error
		if replies[i], err = l.receive(); err != nil {
			return nil, err
		}
	}
	return replies, nil
}
