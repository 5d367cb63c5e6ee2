package engine

import (
	"errors"
	"net"
	"syscall"
	"time"

	"github.com/rdmanet/rdmanet/internal/transport/fabric"
	"github.com/rdmanet/rdmanet/internal/transport/tcpline"
)

// This file ties a trunk to its line, which package tcpline explains. On "verbs" that is the
// connection of the meeting, and on "auto" that of the first proof.

var errPeerLostLink = fabric.Failure(syscall.ECONNABORTED, "the listener has lost the link")

// adoptMeeting takes the line that the first link's handshake has made, if it has.
func (r *runner) adoptMeeting() {
	if holder, ok := r.ep.raw.(tcpline.Holder); ok && r.recovery != nil && !r.life.ended {
		r.adoptLine(holder.Line())
	}
}

// wantsLine reports whether the connection of a proof should become the line.
func (r *runner) wantsLine() bool {
	return r.recovery != nil && r.recovery.line == nil && !r.life.ended
}

// adoptProof makes the connection of a proof the line.
func (r *runner) adoptProof(conn *net.TCPConn) {
	// The kernel must send what it has if the process ends. This fails only for a socket that has ended.
	_ = conn.SetLinger(-1)
	line, _ := tcpline.New(conn, false)
	r.adoptLine(line)
	r.applyKeepAlive()
}

// applyKeepAlive has TCP look out for a silent peer if it carries the present link, and otherwise not.
func (r *runner) applyKeepAlive() {
	if raw, ok := r.ep.raw.(socketEndpoint); ok {
		_ = raw.SetKeepAlive(r.keepAlives.current) // a socket that refuses it keeps its own
	} else if r.recovery.lineWorks {
		r.recovery.line.SetKeepAlive(tcpline.KeepAlive(r.cfg.KeepAlive > 0))
	}
}

func (r *runner) adoptLine(line *tcpline.Line) {
	r.recovery.line, r.recovery.lineWorks = line, true
	err := line.Adopt((*lineOwner)(r))
	if err != nil {
		r.lineEnded(err)
	}
}

// lineEnded does not end a link that works, which may still have the peer's last messages to deliver.
func (r *runner) lineEnded(err error) {
	r.recovery.lineWorks = false
	if !errors.Is(err, tcpline.ErrHangUp) || r.life.ended {
		return
	}
	r.stopRecovery(fabric.ErrDisconnected)
	if r.ep.phase == connected {
		r.recovery.hungUpAt = r.now()
		r.link.Probe()
		r.schedule()
	}
}

// hungUpEndsAt is when a link ends that has been silent since the peer hung up, or zero.
func (r *runner) hungUpEndsAt() time.Duration {
	if rec := r.recovery; rec != nil && rec.hungUpAt > r.lastHeard() {
		return rec.hungUpAt + redialGrace
	}
	return 0
}

// closeLine is called without the lock, once the trunk has ended.
func (r *runner) closeLine() {
	switch line := r.recovery.line; {
	case line == nil:
	case r.prover != nil || r.guard != nil: // a dial may want its source port again at once
		line.Reset()
	default:
		line.Close()
	}
}

// lineOwner is a runner as its line sees it.
type lineOwner runner

func (o *lineOwner) LineEnded(err error) {
	r := (*runner)(o)
	r.mu.Lock()
	defer r.unlock()
	r.lineEnded(err)
}

func (o *lineOwner) LinkLost(number uint32) {
	r := (*runner)(o)
	r.mu.Lock()
	defer r.unlock()
	if r.listener == nil && number == r.recovery.number && r.ep.phase == connected {
		r.ep.abort(errPeerLostLink)
	}
}

func (o *lineOwner) ChannelOpened(c *tcpline.Channel, purpose tcpline.Purpose) {
	r := (*runner)(o)
	var t tcpline.Transport
	switch purpose {
	case tcpline.Meeting:
		t, _ = r.engine.transport.(tcpline.Transport)
	case tcpline.Soft:
		t = r.engine.fallback
	}
	if t == nil || r.listener == nil {
		_ = c.Close() // only a second call fails
		return
	}
	go func() {
		if req := t.RequestOn(r.recovery.ctx, c, r.cfg.options()); req != nil {
			r.handleRedial(req, purpose == tcpline.Meeting)
		}
	}()
}
