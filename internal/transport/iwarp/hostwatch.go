package iwarp

import (
	"cmp"
	"fmt"
	"syscall"
	"time"

	"github.com/rdmanet/rdmanet/internal/transport/fabric"
)

// A hostWatch notices a dead host while the socket has bytes to deliver. TCP sends no
// keepalives then, and would retransmit for a quarter of an hour.
//
// It judges by what the kernel knows of the peer's acknowledgements, so neither a
// stopped peer, whose kernel still sends them, nor a stop of this process looks like
// a death. The endpoint's lock guards it.
type hostWatch struct {
	started bool // the timer is running, or there is no need for one
	timer   *time.Timer

	checkedAt time.Time
	resent    uint32 // as of that check
	retries   int    // checks since the peer was last heard that found more segments resent
}

// unanswered returns how many tries in a row have had no answer. The kernel leaves out
// retransmissions into a window that the peer has shut, so the watch counts those.
func (w *hostWatch) unanswered(p tcpProgress, now time.Time) int {
	if p.silence <= now.Sub(w.checkedAt) {
		w.retries = 0
	} else if p.resent != w.resent {
		w.retries++
	}
	w.checkedAt, w.resent = now, p.resent
	return max(w.retries, p.unanswered)
}

func (w *hostWatch) stop() {
	if w.timer != nil {
		w.timer.Stop()
	}
}

// A tcpProgress is what the kernel knows of the delivery of a socket's bytes.
type tcpProgress struct {
	pending    bool          // some bytes are unsent or unacknowledged
	unanswered int           // retransmissions or window probes in a row
	resent     uint32        // segments retransmitted in all
	silence    time.Duration // since the last segment from the peer
}

// silenceLimit is how long TCP's keepalive takes to give up on an idle connection.
// It counts in whole seconds.
func (e *endpoint) silenceLimit() time.Duration {
	return cmp.Or(e.provider.silence, max(e.opts.Patience, (1+keepAliveProbes)*max(e.opts.KeepAlive, time.Second)))
}

// watchHost starts the watch after a write. e.mu is held.
func (e *endpoint) watchHost() {
	w := &e.watch
	switch w.started = true; {
	case e.opts.KeepAlive <= 0:
	case w.timer == nil:
		w.timer = time.AfterFunc(e.checkInterval(), e.checkHost)
	default:
		w.timer.Reset(e.checkInterval())
	}
}

func (e *endpoint) checkInterval() time.Duration { return e.silenceLimit() / 8 }

// checkHost ends the stream if the peer's host is dead, and the watch if the socket
// has delivered everything.
func (e *endpoint) checkHost() {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.err != nil {
		return
	}
	switch p, known := progressOf(e.tcp); {
	case !known: // the system's own limit applies
	case !p.pending:
		e.watch.started = false
	case e.watch.unanswered(p, time.Now()) >= keepAliveProbes && p.silence >= e.silenceLimit():
		_ = e.tcp.SetLinger(0) // otherwise the kernel goes on retransmitting after the close
		e.end(fabric.Failure(syscall.ETIMEDOUT, fmt.Sprintf("no answer from the peer's host for %v", p.silence.Round(time.Second))))
	default:
		e.watch.timer.Reset(e.checkInterval())
	}
}
