package engine

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"testing/synctest"
	"time"

	"github.com/rdmanet/rdmanet/internal/engine/link"
	"github.com/rdmanet/rdmanet/internal/engine/onesided"
	"github.com/rdmanet/rdmanet/internal/engine/trunk"
	"github.com/rdmanet/rdmanet/internal/transport/fabric"
	"github.com/rdmanet/rdmanet/internal/transport/sim"
)

// This file holds what the applications of TestSimulation do.

// An actor is the application at one end of a connection.
type actor struct {
	*Conn           // nil until Accept has returned it
	side  int       // 0 at the dialer
	dial  *dialCall // at the dialer
	peer  *actor
	bytes []byte // what it writes

	region     *onesided.Region // that it writes from, or nil
	fromRegion bool             // the write under way does

	inWriter atomic.Bool // CopyTo has given it a piece

	writing, reading, closing, sharing bool
	written, read                      int
	sawEOF, closedWrite, closedRead    bool
	keptReading                        bool // until Read failed by itself
	ended                              ending
	endErr                             error
}

// An ending is how an application has ended its connection.
type ending uint8

const (
	stillOpen ending = iota
	closedPlainly
	shutDown
	reset
)

var source = func() []byte {
	p := make([]byte, 16<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(p)
	return p
}()

const mostAtOnce = 200_000

var readBuffers = sync.Pool{New: func() any { return new([mostAtOnce]byte) }}

// newActor returns an actor whose bytes start anywhere, so that those of another stream show up.
func (w *world) newActor(side int) *actor {
	return &actor{side: side, bytes: source[w.rng.IntN(1<<20):]}
}

func (w *world) act(mostSize int, endsEarly bool) {
	switch n := w.rng.IntN(1000); {
	case n < 30:
		w.dial()
	case n < 50:
		w.disturbDial()
	case n < 90:
		w.accept()
	case n < 93:
		w.restartListener()
	case n < 130:
		w.sleep(spinStep)
	case n < 400:
		for range pick(w.rng, 1, 3, 20) {
			w.net.Step(w.rng)
			w.aside(synctest.Wait)
		}
	case n < 430:
		w.sleep(trunk.SweepEvery)
	case n < 435:
		w.openOlderThan(openTimeout / 2) // or else the listener would give up on them
		w.pass(pick(w.rng, link.Period/10, 2*link.Period, idleLinger))
	case n < 440:
		w.net.Startle(w.rng)
	case n < 442 && endsEarly:
		w.breakALink()
	case n < 460 && n >= 446 && w.outages:
		w.causeOutage(mostSize)
	case n < 446:
		for _, a := range w.dialers {
			w.read(a.peer, mostSize)
			w.write(a, mostSize, 2)
		}
	case len(w.actors) > 0:
		w.call(pick(w.rng, w.actors...), mostSize, endsEarly)
	}
	w.aside(synctest.Wait)
}

// growRing has the first dialer write enough for its peer's ring to become large.
func (w *world) growRing() {
	if len(w.dialers) == 0 || w.dialers[0].peer.Conn == nil {
		return
	}
	a := w.dialers[0]
	w.write(a, 10*w.configs[1].SlotSize, 15)
	w.until("a ring to grow", func() bool {
		w.read(a.peer, mostAtOnce)
		return !a.writing
	})
}

// call has a do something.
func (w *world) call(a *actor, mostSize int, endsEarly bool) {
	switch n, size := w.rng.IntN(1000), 1+w.rng.IntN(1+w.rng.IntN(mostSize)); {
	case n < 500:
		w.write(a, size, pick(w.rng, 1, 1, 1, 12))
	case n < 850:
		w.read(a, pick(w.rng, size, mostSize))
	case n < 854:
		w.pauseBeside(a, size, endsEarly)
	case n < 890:
		set := pick(w.rng, a.SetReadDeadline, a.SetWriteDeadline)
		_ = set(pick(w.rng, time.Time{}, time.Time{}, time.Now(), time.Now().Add(2*trunk.SweepEvery)))
	case n < 900:
		w.closeRegion(a)
	case n < 930:
		w.share(a, size)
	case !endsEarly:
	case n < 945:
		a.closedWrite = true
		_ = a.CloseWrite()
	case n < 955:
		a.closedRead = true
		_ = a.CloseRead()
	default:
		w.end(a, pick(w.rng, closedPlainly, shutDown, reset))
	}
}

// closeIntoAFault breaks a link at some step of a write and the Close behind it.
func (w *world) closeIntoAFault(a *actor) {
	w.drain()
	w.write(a, 10, 1)
	w.aside(synctest.Wait)
	w.end(a, closedPlainly)
	for range 1 + w.rng.IntN(6) {
		w.aside(synctest.Wait)
		w.net.Step(w.rng)
	}
	w.breakALink()
}

func (w *world) breakALink() {
	if w.faulty {
		w.damaged.Store(true)
		w.net.Break(w.rng, errInjected, pick(w.rng, sim.Fails, sim.Removed))
	} else if w.outages {
		w.disturbed.Store(true)
		w.net.Break(w.rng, errInjected, pick(w.rng, sim.Fails, sim.Overruns, sim.Vanishes))
	}
}

// pauseBeside stops the process of a's peer, while a writes and perhaps closes.
func (w *world) pauseBeside(a *actor, size int, closes bool) {
	// These calls have time limits, and so has a redial.
	if w.outages || slices.ContainsFunc(w.actors, func(b *actor) bool { return b.sharing || b.fromRegion }) ||
		slices.ContainsFunc(w.dials, func(d *dialCall) bool { return !d.done() }) {
		return
	}
	w.pause(1-a.side, func() {
		if w.separate {
			w.write(a, size, 1)
			w.aside(synctest.Wait)
			if closes {
				w.end(a, closedPlainly)
			}
		}
	})
}

// excused reports whether the connection may have been lost.
func (w *world) excused(a *actor) bool {
	return w.damaged.Load() || a.peer.ended == reset || a.peer.Conn == nil && w.mayBeLost(a)
}

// explained reports whether err is what a fault or a reset gives.
func (w *world) explained(a *actor, err error) bool {
	return w.damaged.Load() && errors.Is(err, errInjected) || w.excused(a) && errors.Is(err, syscall.ECONNRESET)
}

func writeWhole(c *Conn, p []byte) (int64, error) {
	n, err := c.Write(p)
	return int64(n), err
}

func writeInTwo(c *Conn, p []byte) (int64, error) {
	return c.WriteBuffers([][]byte{p[:len(p)/3], p[len(p)/3:]})
}

func writeFromReader(c *Conn, p []byte) (int64, error) {
	n, _, err := c.CopyFrom(io.MultiReader(bytes.NewReader(p[:len(p)/3]), bytes.NewReader(p[len(p)/3:])))
	return n, err
}

// writeWhenReady writes as an event loop does.
func writeWhenReady(c *Conn, p []byte) (written int64, err error) {
	for err = ErrNotReady; errors.Is(err, ErrNotReady); {
		var n int
		c.Await(Writing)
		n, err = c.WriteWithin(p[written:], 0)
		written += int64(n)
	}
	return written, err
}

func (w *world) write(a *actor, size, times int) {
	if a.writing || a.written+size*times > len(a.bytes) {
		return
	}
	a.writing = true
	how := pick(w.rng, writeWhole, writeWhole, writeInTwo, writeFromReader, writeWhenReady)
	if a.fromRegion = w.rng.IntN(4) == 0; a.fromRegion {
		how = w.regionWriter(a)
	}
	w.spawn(func() {
		defer func() { a.writing, a.fromRegion = false, false }()
		for range times {
			p := a.bytes[a.written:][:size]
			var n int64
			var err error
			w.aside(func() { n, err = how(a.Conn, p) })
			a.written += int(n)
			switch {
			case err == nil && int(n) == size:
				continue
			case errors.Is(err, os.ErrDeadlineExceeded), errors.Is(err, errRegionWithdrawn), w.explained(a, err):
			case errors.Is(err, net.ErrClosed) && a.ended != stillOpen:
			case errors.Is(err, syscall.EPIPE) && (a.closedWrite || a.peer.ended != stillOpen || w.excused(a)):
			default:
				w.failf("Write of %d = %d, %v", size, n, err)
			}
			return
		}
	})
}

func (w *world) read(a *actor, size int) {
	if a.reading || a.Conn == nil {
		return
	}
	a.reading = true
	read := pick(w.rng, (*Conn).Read, (*Conn).Read, readWithTimeouts)
	if w.rng.IntN(4) == 0 {
		read, size = a.readByCopy, mostAtOnce
	}
	w.spawn(func() {
		w.readOnce(a, size, read)
		a.reading = false
	})
}

func readWithTimeouts(c *Conn, p []byte) (int, error) {
	for _, timeout := range []time.Duration{0, 3 * spinStep} {
		if n, err := c.ReadWithin(p, timeout); !errors.Is(err, ErrNotReady) {
			return n, err
		}
	}
	return c.Read(p)
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

// readByCopy takes one piece from CopyTo, and is slow to copy it.
func (a *actor) readByCopy(_ *Conn, buf []byte) (int, error) {
	n, readErr, writeErr := a.CopyTo(writerFunc(func(p []byte) (int, error) {
		a.inWriter.Store(true)
		defer a.inWriter.Store(false)
		time.Sleep(4 * trunk.SweepEvery)
		return copy(buf, p), errInjected
	}))
	if readErr == nil && writeErr == nil {
		return 0, io.EOF
	}
	return int(n), readErr
}

func (w *world) readOnce(a *actor, size int, read func(*Conn, []byte) (int, error)) bool {
	buf := readBuffers.Get().(*[mostAtOnce]byte)
	defer readBuffers.Put(buf)
	var n int
	var err error
	w.aside(func() { n, err = read(a.Conn, buf[:size]) })
	if !bytes.Equal(buf[:n], a.peer.bytes[a.read:][:n]) {
		w.failf("wrong bytes at %d", a.read)
	}
	a.read += n
	switch {
	case err == nil && n > 0:
		return true
	case errors.Is(err, io.EOF) && a.closedRead:
	case errors.Is(err, io.EOF) && (a.peer.closedWrite || a.peer.ended == closedPlainly || a.peer.ended == shutDown):
		a.sawEOF = true
	case errors.Is(err, os.ErrDeadlineExceeded), w.explained(a, err):
	case errors.Is(err, net.ErrClosed) && a.ended != stillOpen:
	default:
		w.failf("Read = %d, %v", n, err)
	}
	return false
}

// share has a's peer write to a's memory and read it back, amid all the rest.
func (w *world) share(a *actor, size int) {
	if a.runner.memory == nil || a.peer.Conn == nil || a.sharing || a.peer.sharing {
		return
	}
	a.sharing = true
	inPlace := w.rng.IntN(2) == 0
	w.spawn(func() {
		var err error
		w.aside(func() { err = w.writeAndReadBack(a, source[:size], inPlace) })
		w.cover.note("remote memory", err == nil)
		unknown := errors.Is(err, onesided.ErrOutcomeUnknown) && w.disturbed.Load()
		w.cover.note("the outcome of an atomic is unknown", unknown)
		if err != nil && !unknown && !w.damaged.Load() && a.ended == stillOpen && a.peer.ended == stillOpen {
			w.failf("remote memory: %v", err)
		}
		a.sharing = false
	})
}

const counterSize = 8

func (w *world) writeAndReadBack(a *actor, data []byte, inPlace bool) error {
	region, err := onesided.NewRegion(counterSize + 2*len(data))
	if err != nil {
		return err
	}
	defer region.Close()
	x, err := a.runner.memory.Export(region, fabric.RemoteRead|fabric.RemoteWrite|fabric.RemoteAtomic)
	if err != nil {
		return err
	}
	token := x.Token()
	remote, err := a.peer.runner.memory.Import(token[:])
	if err != nil {
		return err
	}
	read := onesided.Op{Kind: fabric.OpRead, Remote: remote, Off: counterSize, Buf: make([]byte, len(data))}
	if inPlace {
		read.Region, read.Buf = region, region.Bytes()[counterSize+len(data):]
	}
	var j onesided.Job
	err = j.Add(onesided.Op{Kind: fabric.OpWrite, Remote: remote, Off: counterSize, Buf: data})
	j.Fence()
	err = errors.Join(err, j.Add(onesided.Op{Kind: fabric.OpFetchAdd, Remote: remote, Operand: 1}), j.Add(read))
	j.Start()
	err = errors.Join(err, j.Wait(context.Background()))
	switch count := binary.NativeEndian.Uint64(region.Bytes()); {
	case err == nil && !bytes.Equal(read.Buf, data):
		w.failf("remote memory holds the wrong bytes")
	case count > 1 || err == nil && count == 0:
		w.failf("one atomic has counted %d", count)
	}
	return err
}

func (w *world) end(a *actor, kind ending) {
	if a.ended != stillOpen {
		return
	}
	a.ended, a.closing = kind, true
	w.spawn(func() {
		var err error
		if kind == reset {
			_ = a.SetLinger(0)
		}
		if kind == shutDown {
			w.aside(func() { err = a.Shutdown(context.Background()) })
		} else {
			w.aside(func() { err = a.Close() })
		}
		a.endErr, a.closing = err, false
	})
}
