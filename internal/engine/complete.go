package engine

import (
	"errors"
	"fmt"
	"syscall"

	"github.com/rdmanet/rdmanet/internal/engine/wire"
	"github.com/rdmanet/rdmanet/internal/transport/fabric"
)

// This file handles what the device reports: finished work, and the peer's frames.

// handler is a Conn as its poller and its remote memory see it. They call these
// methods with the lock held.
type handler Conn

func (h *handler) Complete(done []fabric.Completion) {
	c := (*Conn)(h)
	for i := 0; i < len(done) && c.phase != finished; i++ {
		c.complete(&done[i])
	}
	if c.reads.active == 0 && c.rx.arrivals.Len() > 0 && c.phase != finished {
		if c.rx.readerAbsent() {
			c.rx.spillAll()
		}
		c.sweepIfUnread()
	}
	if !c.reads.ready.HasSpinner() || !c.rx.hasBytes() { // or else that Read is about to flush
		c.flush()
	}
}

func (h *handler) NextBuffer() []byte  { return h.rx.nextBuffer() }
func (h *handler) Flush()              { (*Conn)(h).flush() }
func (h *handler) Unlocked(f func())   { (*Conn)(h).unlocked(f) }
func (h *handler) Abort(err error)     { (*Conn)(h).abort(err) }
func (h *handler) ProbesInFlight() int { return h.prober.inFlight() }

func (c *Conn) complete(done *fabric.Completion) {
	c.stats.Completions++
	kind := done.ID & kindMask
	if done.Err != nil {
		// When a process dies, Linux frees its newest objects first, so its slots may go
		// before its queue pair. A frame that arrives in between finds no buffer.
		if kind == idFrame && errors.Is(done.Err, fabric.ErrPeerFault) {
			done.Err = fabric.ErrDisconnected
		}
		// On iWARP a failed request also closes the connection, and that event may
		// have come first.
		if errors.Is(c.life.cause, fabric.ErrDisconnected) && !errors.Is(done.Err, fabric.ErrFlushed) {
			c.life.cause = done.Err
		}
		if kind == idFrame {
			c.tx.noteFailure(done.ID)
		}
		c.down(done.Err, kind == idRecv)
		return
	}
	switch kind {
	case idRecv:
		if err := c.receive(done.Len); err != nil {
			c.fail(fabric.Failure(syscall.EPROTO, err.Error()))
		}
	case idFrame:
		c.frameSent(done.ID)
	case idProbe:
		c.probeAnswered()
	case idOneSided:
		c.memory.Complete(done.ID)
	}
}

func (c *Conn) probeAnswered() {
	before := c.prober.confirmed
	c.prober.noteAnswer()
	switch {
	case c.closer.probed(c.prober.answered):
		c.closer.arrived = true
		c.changed.Wake()
	case c.prober.confirmed != before:
		c.closer.noteProgress(false, c.engine.clock)
	}
	c.schedule()
}

// frameSent handles the completion of a frame, and of all before it.
func (c *Conn) frameSent(id uint64) {
	c.tx.retire(id)
	c.writes.ready.Wake()
	switch {
	case !c.closer.lastFrameSent() || c.tx.retired < c.tx.sealed:
		c.closer.noteProgress(false, c.engine.clock)
	case c.info.SendsProveArrival():
		c.closer.arrived = true
		c.changed.Wake()
	}
}

// receive handles a frame of n bytes. An error is the peer's fault.
func (c *Conn) receive(n int) error {
	frame, recalled := c.rx.nextFrame(n)
	var h wire.Header
	body, err := h.Parse(frame)
	if err != nil {
		return err
	}
	c.stats.FramesReceived++
	c.prober.nudgeAt = 0
	if (h.Type == wire.Open) == c.life.opened || !c.life.opened && c.dialer {
		return fmt.Errorf("frame of type %d out of turn", h.Type)
	}
	if c.closer.peer == peerClosed {
		return errFrameAfterClose
	}
	useful, err := c.takeCredit(&h)
	switch {
	case err != nil:
		return err
	case h.Type != wire.Data:
		err = c.receiveControl(&h, body)
	case len(body) > 0:
		return c.receiveBytes(&h, len(body))
	case !useful && !recalled:
		err = errors.New("empty frame that says nothing")
	}
	c.rx.dropFrame()
	return err
}

var errFrameAfterClose = errors.New("frame after Close")

func (c *Conn) takeCredit(h *wire.Header) (useful bool, err error) {
	more := h.Slots > 0 || h.Limit > c.tx.credit.limit
	if useful, err = c.tx.takeCredit(h); err != nil || !more {
		return useful, err
	}
	if h.Slots > 0 {
		c.closer.noteProgress(true, c.engine.clock)
	}
	c.writes.ready.Wake()
	return useful, nil
}

func (c *Conn) receiveBytes(h *wire.Header, n int) error {
	if err := c.rx.keepFrame(h, n); err != nil {
		return err
	}
	c.tx.peerSentBytes()
	if wire.HeaderSize+n >= c.cfg.SlotSize && c.rx.size.noteBulk(h.Flags&wire.Starved != 0) {
		c.schedule()
	}
	c.reads.ready.Wake()
	return nil
}

func (c *Conn) receiveControl(h *wire.Header, body []byte) error {
	if c.closer.peer != peerOpen {
		return errFrameAfterClose
	}
	switch h.Type {
	case wire.Open:
		c.life.opened, c.life.openBy = true, 0
		c.changed.Wake()
	case wire.Fin:
		if c.rx.ended {
			return errors.New("second Fin")
		}
		c.rx.ended = true
		c.reads.ready.Wake()
	case wire.Close, wire.Reset:
		return c.receiveEnd(h, wire.Count(body))
	default:
		if c.memory == nil {
			return errors.New("remote memory was not agreed on")
		}
		return c.memory.ReceiveNotice(h.Type, body)
	}
	return nil
}

// receiveEnd handles the peer's Close or Reset.
func (c *Conn) receiveEnd(h *wire.Header, peerRead uint64) error {
	if peerRead > c.tx.written {
		return fmt.Errorf("claim to have read %d of %d bytes", peerRead, c.tx.written)
	}
	if c.closer.receiveEnd(h, peerRead); c.closer.peer == peerReset {
		c.fail(syscall.ECONNRESET)
		return nil
	}
	c.rx.ended = true
	c.schedule()
	if c.memory != nil {
		if c.memory.Stop(syscall.EPIPE); c.closer.peer == peerShutDown {
			c.memory.PeerIsIdle()
		}
	}
	c.wakeAll()
	return nil
}
