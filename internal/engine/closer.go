package engine

import (
	"time"

	"github.com/rdmanet/rdmanet/internal/engine/wire"
)

const (
	// defaultCloseTimeout is how long Close waits without progress.
	defaultCloseTimeout = time.Second

	// silentCloseTimeout replaces it for a host that has just outlasted a Close. It
	// lets a host that is back, or another process on it, prove otherwise.
	silentCloseTimeout = 5 * time.Millisecond

	// closingGrants is more than a ring takes to empty, three eighths at a time.
	closingGrants = 8

	// maxLinger is how long a closed connection carries on without progress.
	maxLinger = 2 * time.Minute
)

// A closeState says how far this end has got in ending the connection. A state on
// the left waits for a slot, and moves right when its frame is sent. A call moves
// it down, and may skip rows.
//
//	    writable
//	       │ CloseWrite
//	       ▼
//	   finQueued ────── Fin ──────▶ finSent
//	       │ Shutdown                  │ Shutdown, Close or reset: to the left
//	       ▼                           ▼ column, since Fin does not say as much
//	shutdownQueued ── Close+Waiting ─▶ shutdownSent
//	       │ Close, or Shutdown ends      │ likewise
//	       ▼                              ▼
//	  closeQueued ───── Close ───────▶ closeSent
//
//	  resetQueued ───── Reset ───────▶ resetSent
//
// A reset, which is Close with a linger time of zero, takes the place of Close. A
// probe follows every frame but Fin. The connection ends once the probe has been
// answered, and from shutdownSent only when the peer has closed too. An end that
// has got the peer's Close sends nothing more, and lets the peer disconnect: to go
// first would leave the peer's probe without its answer.
type closeState uint8

// The methods rely on this order: the rows run downwards, and each queued state has an
// odd value and is followed by its sent state.
const (
	writable closeState = iota
	finQueued
	finSent
	shutdownQueued
	shutdownSent
	closeQueued
	closeSent
	resetQueued
	resetSent
)

// A peerState says how the peer has ended the connection.
type peerState uint8

const (
	peerOpen     peerState = iota // perhaps after a Fin
	peerShutDown                  // it waits to hear that this end has closed too
	peerClosed
	peerReset
)

// A closer keeps the state of a connection's end. It neither locks nor waits.
type closer struct {
	state    closeState
	proof    uint64 // the number of the probe behind the last frame
	arrived  bool   // that frame is known to be on the peer's host
	peer     peerState
	peerRead uint64 // stream bytes that the peer's application had read in the end

	droppedWrite int // bytes of the one Write that succeeds after the peer's Close

	linger       time.Duration // as SetLinger was given it
	lastProgress time.Duration // when the state was set, or the close last made progress
	grants       int           // that have come since Close

	// timeout is how long the Close call that is blocked waits without progress. It
	// is zero if no call is blocked, or the time has run out.
	timeout time.Duration

	// ackCheckAt is when that call next asks a fabric.Acknowledger, or zero.
	ackCheckAt time.Duration
}

// inUse reports whether the application has not yet called Close or Shutdown.
func (cl *closer) inUse() bool { return cl.state < shutdownQueued }

func (cl *closer) shuttingDown() bool { return cl.state == shutdownQueued || cl.state == shutdownSent }

// closed reports whether the application is done with the connection.
func (cl *closer) closed() bool { return cl.state >= closeQueued }

// frameDue reports whether a frame that ends the stream waits to be sent.
func (cl *closer) frameDue() bool { return cl.state%2 == finQueued }

// lastFrameSent reports whether Close or Reset has been sent.
func (cl *closer) lastFrameSent() bool { return !cl.inUse() && !cl.frameDue() }

// maySend reports whether frames can still be of use to anyone.
func (cl *closer) maySend() bool {
	return cl.peer != peerClosed && cl.state != closeSent && cl.state != resetSent
}

// peerClosedInOrder reports whether the peer has called Close or Shutdown.
func (cl *closer) peerClosedInOrder() bool { return cl.peer == peerClosed || cl.peer == peerShutDown }

// closeWrite queues a Fin, unless the stream has ended already.
func (cl *closer) closeWrite() { cl.state = max(cl.state, finQueued) }

// begin moves down to the row of shutdownQueued, closeQueued or resetQueued.
func (cl *closer) begin(queued closeState, now time.Duration) {
	if cl.state == shutdownSent {
		queued++ // nothing may follow the frame of Shutdown
	}
	cl.state, cl.lastProgress = queued, now
}

// takeFrame returns the frame that is due, which the caller sends.
func (cl *closer) takeFrame() (t wire.Type, flags wire.Flags) {
	switch cl.state++; cl.state {
	case finSent:
		return wire.Fin, 0
	case shutdownSent:
		return wire.Close, wire.Waiting
	case closeSent:
		return wire.Close, 0
	}
	return wire.Reset, 0
}

// receiveEnd takes the peer's Close or Reset.
func (cl *closer) receiveEnd(h *wire.Header, peerRead uint64) {
	switch cl.peerRead = peerRead; {
	case h.Type == wire.Reset:
		cl.peer = peerReset
	case h.Flags&wire.Waiting != 0:
		cl.peer = peerShutDown
	default:
		cl.peer = peerClosed
	}
}

// probed reports whether the probe behind the last frame is among those answered.
func (cl *closer) probed(answered uint64) bool { return cl.lastFrameSent() && answered >= cl.proof }

// done reports whether nothing is left but to disconnect.
func (cl *closer) done(answered uint64) bool {
	return cl.probed(answered) && (cl.state != shutdownSent || cl.peer != peerOpen)
}

// dropWrite reports whether a Write of n bytes succeeds although the peer has closed.
// On TCP the first one does, unless the peer left bytes unread, and protocols such as
// TLS count on that for their last message. written is the total before this one.
func (cl *closer) dropWrite(n int, written uint64) bool {
	if cl.state != writable || !cl.peerClosedInOrder() || cl.peerRead != written || cl.droppedWrite > 0 || n > minWindow/2 {
		return false
	}
	cl.droppedWrite = n
	return true
}

// noteProgress is called when frames of this end's are retired or confirmed, or the
// peer grants slots in place of some. A closed connection has only so many frames, and
// counts only so many grants, so no peer can keep it waiting for long.
func (cl *closer) noteProgress(grant bool, clock clock) {
	if cl.state != closeQueued && cl.state != closeSent {
		return
	}
	if grant {
		if cl.grants++; cl.grants > closingGrants {
			return
		}
	}
	if cl.lastProgress = clock.now(); cl.timeout != 0 {
		cl.timeout = cl.usualTimeout() // even if the host had been silent
	}
}

func (cl *closer) usualTimeout() time.Duration {
	if cl.linger > 0 {
		return cl.linger
	}
	return defaultCloseTimeout
}

// timeoutAt is when the Close call that is blocked gives up, or zero.
func (cl *closer) timeoutAt() time.Duration {
	if cl.timeout == 0 {
		return 0
	}
	return cl.lastProgress + cl.timeout
}

// abandonAt is when a closed connection is given up, or zero.
func (cl *closer) abandonAt() time.Duration {
	switch {
	case cl.state >= resetQueued, cl.closed() && cl.peer == peerClosed:
		return cl.lastProgress + defaultCloseTimeout
	case cl.closed():
		return cl.lastProgress + max(maxLinger, cl.linger)
	}
	return 0
}
