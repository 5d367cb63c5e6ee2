package main

import (
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

const neighbourPause = time.Millisecond

// neighbours stand for the rest of a program, which must stay responsive while
// the work saturates the process. One goroutine sleeps and notes how late it
// wakes. Another sends a TCP echo over loopback to this same process after each sleep.
type neighbours struct {
	stopped atomic.Bool
	running sync.WaitGroup

	// The goroutines own these until they have ended.
	lateness, echoes []time.Duration
	err              error
}

func startNeighbours() (*neighbours, error) {
	client, server, err := loopbackPair()
	if err != nil {
		return nil, err
	}
	const size = 64
	go func() {
		defer server.Close()
		_ = repeatEcho(server, make([]byte, size), make([]byte, size)) // the client reports what went wrong
	}()

	n := new(neighbours)
	n.running.Go(func() {
		for len(n.lateness) == 0 || !n.stopped.Load() {
			start := time.Now()
			time.Sleep(neighbourPause)
			n.lateness = append(n.lateness, time.Since(start)-neighbourPause)
		}
	})
	n.running.Go(func() {
		defer client.Close()
		request := echoRequest(client, make([]byte, size), make([]byte, size))
		for n.err == nil && (len(n.echoes) == 0 || !n.stopped.Load()) {
			time.Sleep(neighbourPause)
			start := time.Now()
			n.err = request()
			n.echoes = append(n.echoes, time.Since(start))
		}
	})
	return n, nil
}

func loopbackPair() (client, server net.Conn, err error) {
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, nil, err
	}
	defer ln.Close()
	if client, err = net.Dial("tcp", ln.Addr().String()); err != nil {
		return nil, nil, err
	}
	if server, err = ln.Accept(); err != nil {
		return nil, nil, errors.Join(err, client.Close())
	}
	return client, server, nil
}

func (n *neighbours) stop() (figures, error) {
	n.stopped.Store(true)
	n.running.Wait()
	_, _, echo := summarize(n.echoes)
	_, _, timer := summarize(n.lateness)
	return figures{tcpEchoP99: echo, timerP99: timer}, n.err
}
