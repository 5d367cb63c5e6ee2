package engine

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"slices"
	"sync/atomic"
	"syscall"
	"testing/synctest"
	"time"

	"github.com/rdmanet/rdmanet/internal/engine/onesided"
	"github.com/rdmanet/rdmanet/internal/transport/fabric"
)

// This file holds what the two applications of TestSimulation do.

// An actor is the application at one end.
type actor struct {
	*Conn
	peer   *actor
	stream []byte // what it writes
	buf    []byte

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
	closed
	shutDown
	reset
)

var source = func() []byte {
	p := make([]byte, 16<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(p)
	return p
}()

const mostAtOnce = 200_000

var readBuffers = [2][]byte{make([]byte, mostAtOnce), make([]byte, mostAtOnce)}

func (w *world) act(mostSize int, endsEarly bool) {
	a, size := pick(w.rng, w.ends[:]...), 1+w.rng.IntN(1+w.rng.IntN(mostSize))
	switch n := w.rng.IntN(1000); {
	case n < 300:
		w.write(a, size, pick(w.rng, 1, 1, 12))
	case n < 500:
		w.read(a, pick(w.rng, size, mostSize))
	case n < 502:
		if !w.visiting && !a.sharing && !a.peer.sharing && !a.fromRegion && (w.separate || !a.peer.fromRegion) { // whose calls have time limits
			w.pausedOnce = true
			w.pause(slices.Index(w.ends[:], a), func() {
				if w.separate {
					w.write(a.peer, size, 1)
					w.aside(synctest.Wait)
					if endsEarly {
						w.end(a.peer, closed)
					}
				}
			})
		}
	case n < 515:
		w.visit()
	case n < 580:
		w.sleep(spinStep)
	case n < 880:
		for range pick(w.rng, 1, 3, 20) {
			w.net.Step(w.rng)
			w.aside(synctest.Wait)
		}
	case n < 930:
		w.sleep(sweepEvery)
	case n < 945:
		w.pass(pick(w.rng, growPeriod, 2*sizePeriod))
	case n < 965:
		set := pick(w.rng, a.SetReadDeadline, a.SetWriteDeadline)
		_ = set(pick(w.rng, time.Time{}, time.Time{}, time.Now(), time.Now().Add(2*sweepEvery)))
	case n < 970:
		w.closeRegion(a)
	case n < 975:
		w.net.Startle(w.rng)
	case n < 985:
		w.share(a, size)
	case !endsEarly:
	case n < 989:
		a.closedWrite = true
		_ = a.CloseWrite()
	case n < 991:
		a.closedRead = true
		_ = a.CloseRead()
	case n < 997:
		w.end(a, pick(w.rng, closed, shutDown, reset))
	case w.faulty:
		w.damaged.Store(true)
		w.net.Break(w.rng, errInjected, w.rng.IntN(2) == 0)
	}
	w.aside(synctest.Wait)
}

// excused reports whether the connection may have been lost.
func (w *world) excused(a *actor) bool { return w.damaged.Load() || a.peer.ended == reset }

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

func (w *world) write(a *actor, size, times int) {
	if a.writing || a.written+size*times > len(a.stream) {
		return
	}
	a.writing = true
	how := pick(w.rng, writeWhole, writeInTwo, writeInTwo, writeFromReader)
	if a.fromRegion = w.rng.IntN(4) == 0; a.fromRegion {
		how = w.regionWriter(a)
	}
	w.spawn(func() {
		defer func() { a.writing, a.fromRegion = false, false }()
		for range times {
			p := a.stream[a.written:][:size]
			var n int64
			var err error
			w.aside(func() { n, err = how(a.Conn, p) })
			a.written += int(n)
			switch {
			case err == nil && int(n) == size:
				continue
			case errors.Is(err, os.ErrDeadlineExceeded), errors.Is(err, errRegionWithdrawn), w.explained(a, err):
			case errors.Is(err, net.ErrClosed) && a.ended != stillOpen:
			case errors.Is(err, syscall.EPIPE) && (a.closedWrite || a.peer.ended != stillOpen):
			default:
				w.failf("Write of %d = %d, %v", size, n, err)
			}
			return
		}
	})
}

func (w *world) read(a *actor, size int) {
	if !a.reading {
		a.reading = true
		read := func() (int, error) { return a.Read(a.buf[:size]) }
		if w.rng.IntN(4) == 0 {
			read = a.readByCopy
		}
		w.spawn(func() {
			w.readOnce(a, read)
			a.reading = false
		})
	}
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

// readByCopy takes one piece from CopyTo, and is slow to copy it.
func (a *actor) readByCopy() (int, error) {
	n, readErr, writeErr := a.CopyTo(writerFunc(func(p []byte) (int, error) {
		a.inWriter.Store(true)
		defer a.inWriter.Store(false)
		time.Sleep(2 * spillAfter * sweepEvery)
		return copy(a.buf, p), errInjected
	}))
	if readErr == nil && writeErr == nil {
		return 0, io.EOF
	}
	return int(n), readErr
}

func (w *world) readOnce(a *actor, read func() (int, error)) bool {
	var n int
	var err error
	w.aside(func() { n, err = read() })
	if !bytes.Equal(a.buf[:n], a.peer.stream[a.read:][:n]) {
		w.failf("wrong bytes at %d", a.read)
	}
	a.read += n
	switch {
	case err == nil && n > 0:
		return true
	case errors.Is(err, io.EOF) && a.closedRead:
	case errors.Is(err, io.EOF) && (a.peer.closedWrite || a.peer.ended == closed || a.peer.ended == shutDown):
		a.sawEOF = true
	case errors.Is(err, os.ErrDeadlineExceeded), w.explained(a, err):
	case errors.Is(err, net.ErrClosed) && a.ended != stillOpen:
	default:
		w.failf("Read = %d, %v", n, err)
	}
	return false
}

// visit runs two short connections beside the long one. The second gets the places
// in the pollers that the first has just left, whose completions may still come.
func (w *world) visit() {
	if w.visiting || w.faulty {
		return
	}
	w.visiting = true
	cfg := w.config(false)
	w.spawn(func() {
		var err error
		w.aside(func() { err = errors.Join(w.sendOneByte(cfg), w.sendOneByte(cfg)) })
		if err != nil {
			w.failf("a short connection: %v", err)
		}
		w.visiting = false
		w.cover.visitors++
	})
}

func (w *world) sendOneByte(cfg Config) error {
	pending, err := w.dialer.Dial(context.Background(), netip.AddrPort{}, w.listener.Addr(), cfg)
	if err != nil {
		return err
	}
	client := pending.Open()
	server, err := w.listener.Accept()
	if err != nil {
		return err
	}
	_, writeErr := client.Write(source[:1])
	_, readErr := server.Read(make([]byte, 1))
	return errors.Join(writeErr, readErr, client.Close(), server.Close())
}

// share has a's peer write to a's memory and read it back, amid all the rest.
func (w *world) share(a *actor, size int) {
	if a.memory == nil || a.sharing || a.peer.sharing {
		return
	}
	a.sharing = true
	inPlace := w.rng.IntN(2) == 0
	w.spawn(func() {
		var err error
		w.aside(func() { err = w.writeAndReadBack(a, source[:size], inPlace) })
		if err == nil {
			w.cover.remote++
		} else if !w.damaged.Load() && a.ended == stillOpen && a.peer.ended == stillOpen {
			w.failf("remote memory: %v", err)
		}
		a.sharing = false
	})
}

func (w *world) writeAndReadBack(a *actor, data []byte, inPlace bool) error {
	region, err := onesided.NewRegion(2 * len(data))
	if err != nil {
		return err
	}
	defer region.Close()
	x, err := a.memory.Export(region, fabric.RemoteRead|fabric.RemoteWrite)
	if err != nil {
		return err
	}
	token := x.Token()
	remote, err := a.peer.memory.Import(token[:])
	if err != nil {
		return err
	}
	read := onesided.Op{Kind: fabric.OpRead, Remote: remote, Buf: make([]byte, len(data))}
	if inPlace {
		read.Region, read.Buf = region, region.Bytes()[len(data):]
	}
	var j onesided.Job
	err = j.Add(onesided.Op{Kind: fabric.OpWrite, Remote: remote, Buf: data})
	j.Fence()
	err = errors.Join(err, j.Add(read))
	j.Start()
	if err = errors.Join(err, j.Wait(context.Background())); err == nil && !bytes.Equal(read.Buf, data) {
		w.failf("remote memory holds the wrong bytes")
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
