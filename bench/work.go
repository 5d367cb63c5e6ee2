package main

import (
	"fmt"
	"net"
	"time"
)

// A kind is a pattern of traffic.
type kind string

const (
	pingPong         kind = "PingPong" // timed one way: half a round trip
	stream           kind = "Stream"
	copying          kind = "Copy" // Stream through io.Copy, which calls ReadFrom and WriteTo
	echo             kind = "Echo" // a request and an answer of the same size, timed as a whole round trip
	httpGet          kind = "HTTP"
	grpcCall         kind = "GRPC"
	dial             kind = "Dial"             // connect, one Echo and close
	firstDial        kind = "FirstDial"        // connect and one Echo, each time to another listener
	echoUnderStreams kind = "EchoUnderStreams" // Echo beside four streams to the same listener
	read             kind = "Read"             // of remote memory, one at a time
	fetchAdd         kind = "FetchAdd"
	write            kind = "Write"          // between regions, several at a time
	pingUnderWrite   kind = "PingUnderWrite" // PingPong during a remote write of 1 GiB
	idle             kind = "Idle"
	closed           kind = "Closed" // Idle after every connection has been used and closed
)

// A family is a group of kinds that are described by the same figures.
type family int

const (
	latency family = iota
	throughput
	requests
	quiet
)

// A driver does the near end of a run. The near end is the one that dials.
type driver func(w *worker) (outcome, error)

// A server does the far end of a run, until the process exits.
type server func(w *worker, ln net.Listener) error

// A pattern says how a kind is run.
type pattern struct {
	family       family
	drive        driver
	serve        server
	size         int // of a message, unless --sizes is given; zero stands for a range of sizes
	remoteMemory bool
}

var patterns = map[kind]pattern{
	pingPong:         {family: latency, drive: connected(drivePingPong), serve: accepting(answerEcho)},
	stream:           {family: throughput, drive: connected(driveStream), serve: accepting(answerStream)},
	copying:          {family: throughput, drive: connected(driveCopy), serve: accepting(answerCopy)},
	echo:             {family: requests, drive: requesting(echoClient), serve: accepting(answerEcho), size: 64},
	httpGet:          {family: requests, drive: requesting(httpClient), serve: serveHTTP, size: 1 << 10},
	grpcCall:         {family: requests, drive: requesting(grpcClient), serve: serveGRPC, size: 64},
	dial:             {family: requests, drive: requesting(dialClient), serve: accepting(answerEcho), size: 64},
	firstDial:        {family: requests, drive: driveFirstDials, serve: accepting(answerWithListeners), size: 64},
	echoUnderStreams: {family: requests, drive: driveEchoUnderStreams, serve: accepting(answerEchoOrStream), size: 64},
	read:             {family: latency, drive: driveRead, serve: accepting(answerLending), remoteMemory: true},
	fetchAdd:         {family: latency, drive: driveFetchAdd, serve: accepting(answerLending), remoteMemory: true, size: 8},
	write:            {family: throughput, drive: driveWrite, serve: accepting(answerLending), remoteMemory: true},
	pingUnderWrite:   {family: latency, drive: drivePingUnderWrite, serve: accepting(answerLending), remoteMemory: true},
	idle:             {family: quiet, drive: driveIdle, serve: accepting(answerEcho), size: 1},
	closed:           {family: quiet, drive: driveClosed, serve: accepting(answerEcho), size: 64},
}

// A work is what every contender is given to do.
type work struct {
	Kind        kind
	Size, Conns int
	Length      time.Duration // of the timed part of a run
	conditions
}

// conditions are the circumstances of a work. The zero value is one pair of
// processes that runs as fast as it can, with nothing beside it.
type conditions struct {
	Rate       int  // requests a second, over all connections of a pair
	Pairs      int  // of processes that do the work at once
	Busy       int  // other processes, each of which keeps a core busy
	Neighbours bool // each end also times a TCP echo and a timer of its own
}

const maxSize = 64 << 20

func (w work) String() string {
	s := fmt.Sprintf("%s/size=%d/conns=%d", w.Kind, w.Size, w.Conns)
	if w.Rate > 0 {
		s += fmt.Sprintf("/rate=%d", w.Rate)
	}
	if w.Pairs > 1 {
		s += fmt.Sprintf("/pairs=%d", w.Pairs)
	}
	if w.Busy > 0 {
		s += fmt.Sprintf("/busy=%d", w.Busy)
	}
	if w.Neighbours {
		s += "/neighbours=true"
	}
	return s
}

func (w work) check() error {
	p, known := patterns[w.Kind]
	if !known || w.Size < 1 || w.Size > maxSize || w.Conns < 1 {
		return fmt.Errorf("no such work as %v", w)
	}
	if w.Length <= 0 || min(w.Rate, w.Pairs, w.Busy) < 0 {
		return fmt.Errorf("%v: the time, the rate and the numbers of processes must be positive", w)
	}
	if w.Rate > 0 && (p.family != requests || w.Kind == firstDial) {
		return fmt.Errorf("%v: only repeated requests can be paced", w)
	}
	return nil
}
