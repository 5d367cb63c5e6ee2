package main

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"strconv"
	"sync"
	"time"
)

func address(host string, port int) string { return net.JoinHostPort(host, strconv.Itoa(port)) }

// A farEnd is the client's view of bench --serve.
type farEnd struct {
	host     string
	session  net.Conn   // carries nothing; the far end exits when it closes
	nextPort func() int // returns the port for a run, or zero to let the system choose
}

func dialFarEnd(host string, port int) (*farEnd, error) {
	runs := 0
	f := &farEnd{host: host, nextPort: func() int {
		runs++
		return port + 1 + runs%1000 // a port may linger after its run
	}}
	return f, patiently(func() (err error) {
		f.session, err = net.Dial("tcp", address(host, port))
		return err
	})
}

// patiently repeats f until it succeeds, for as long as a server may take to come up.
func patiently(f func() error) error {
	for deadline := time.Now().Add(20 * time.Second); ; time.Sleep(200 * time.Millisecond) {
		if err := f(); err == nil || time.Now().After(deadline) {
			return err
		}
	}
}

// startWorker starts a worker on the far host. The first line of its connection names the contender.
func (f *farEnd) startWorker(with string) (*link, error) {
	conn, err := net.DialTCP("tcp", nil, f.session.RemoteAddr().(*net.TCPAddr))
	if err != nil {
		return nil, err
	}
	if _, err := fmt.Fprintln(conn, with); err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return &link{in: conn, out: conn, close: func() error {
		_ = conn.CloseWrite() // it fails only if the worker has gone already
		_, err := io.Copy(io.Discard, conn)
		return errors.Join(err, conn.Close())
	}}, nil
}

// serveClient takes the first connection as the client's session, and starts a
// worker for each later one until the session ends.
func serveClient(ln net.Listener) error {
	defer ln.Close()
	session, err := ln.Accept()
	if err != nil {
		return err
	}
	defer session.Close()
	go func() {
		_, _ = io.Copy(io.Discard, session)
		_ = ln.Close()
	}()
	var relays sync.WaitGroup
	defer relays.Wait()
	for {
		conn, err := ln.Accept()
		if errors.Is(err, net.ErrClosed) {
			return nil
		} else if err != nil {
			return err
		}
		relays.Go(func() {
			if err := relay(conn); err != nil {
				log.Print(err)
			}
		})
	}
}

// relay joins conn to a new worker, and closes conn once the worker has exited.
func relay(conn net.Conn) error {
	defer conn.Close()
	in := bufio.NewReader(conn)
	with, _, err := in.ReadLine()
	if err != nil {
		return err
	}
	l, err := startWorker(string(with))
	if err != nil {
		return err
	}
	go func() {
		_, _ = io.Copy(l.in, in)
		_ = l.in.Close()
	}()
	_, err = io.Copy(conn, l.out)
	return errors.Join(err, l.close())
}
