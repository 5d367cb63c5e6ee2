package main

import (
	"context"
	"errors"
	"net"
	"sync/atomic"

	"github.com/rdmanet/rdmanet/rdmanet"
)

const (
	writesAtOnce = 16
	longWrite    = 1 << 30
	maxToken     = 256
)

func regionSize(w work) int {
	if w.Kind == pingUnderWrite {
		return longWrite
	}
	return max(w.Size, 8)
}

// lend exports a region to the client. Like perftest's, it holds one transfer.
func lend(w work, c *rdmanet.Conn) (*rdmanet.Region, error) {
	region, err := rdmanet.NewRegion(regionSize(w))
	if err != nil {
		return nil, err
	}
	grant, err := c.Export(region, rdmanet.RemoteRead|rdmanet.RemoteWrite|rdmanet.RemoteAtomic)
	if err == nil {
		err = rdmanet.NewMessageConn(c, maxToken).WriteMessage(grant.Token())
	}
	if err != nil {
		return nil, errors.Join(err, region.Close())
	}
	return region, nil
}

// answerLending lends a region, and answers echoes until the connection ends.
func answerLending(w *worker, c net.Conn) error {
	region, err := lend(w.work, c.(*rdmanet.Conn))
	if err != nil {
		return err
	}
	defer region.Close()
	return answerEcho(w, c)
}

// borrowing gives drive the far end's region, and a local one of the same size.
func borrowing(drive func(w *worker, conns []net.Conn, remote *rdmanet.Remote, local *rdmanet.Region) (outcome, error)) driver {
	return connected(func(w *worker, conns []net.Conn) (outcome, error) {
		token, err := rdmanet.NewMessageConn(conns[0], maxToken).ReadMessage(nil)
		if err != nil {
			return outcome{}, err
		}
		remote, err := conns[0].(*rdmanet.Conn).Import(token)
		if err != nil {
			return outcome{}, err
		}
		local, err := rdmanet.NewRegion(regionSize(w.work))
		if err != nil {
			return outcome{}, err
		}
		defer local.Close()
		return drive(w, conns, remote, local)
	})
}

var driveRead = borrowing(func(w *worker, _ []net.Conn, remote *rdmanet.Remote, _ *rdmanet.Region) (outcome, error) {
	buf := make([]byte, w.Size)
	return w.measureLatency(wholeTrip, func() error {
		_, err := remote.ReadAt(buf, 0)
		return err
	})
})

var driveFetchAdd = borrowing(func(w *worker, _ []net.Conn, remote *rdmanet.Remote, _ *rdmanet.Region) (outcome, error) {
	return w.measureLatency(wholeTrip, func() error {
		_, err := remote.FetchAdd(context.Background(), 0, 1)
		return err
	})
})

var driveWrite = borrowing(func(w *worker, _ []net.Conn, remote *rdmanet.Remote, local *rdmanet.Region) (outcome, error) {
	var b rdmanet.Batch
	return w.measure(func(_ int, p period) (ops int, err error) {
		for ; err == nil && (ops == 0 || p.now() < p.length); ops += writesAtOnce {
			for range writesAtOnce {
				b.WriteFrom(remote, 0, local, 0, w.Size)
			}
			err = b.Wait(context.Background())
		}
		return ops, err
	}, nil)
})

var drivePingUnderWrite = borrowing(func(w *worker, conns []net.Conn, remote *rdmanet.Remote, local *rdmanet.Region) (outcome, error) {
	var stop atomic.Bool
	var b rdmanet.Batch
	b.WriteFrom(remote, 0, local, 0, longWrite)
	b.Start()
	done := make(chan error)
	go func() {
		err := b.Wait(context.Background())
		for ; err == nil && !stop.Load(); err = b.Wait(context.Background()) {
			b.WriteFrom(remote, 0, local, 0, longWrite)
		}
		done <- err
	}()
	r, err := drivePingPong(w, conns)
	stop.Store(true)
	return r, errors.Join(err, <-done)
})
