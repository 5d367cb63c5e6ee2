package engine

import (
	"time"

	"github.com/rdmanet/rdmanet/internal/transport/fabric"
)

// An iWARP acceptor can overlook a first frame that comes just as its driver takes
// over the socket, until more bytes follow. So a dialer that hears nothing sends a
// few probes, each four times later than the last.
const (
	firstNudge = 100 * time.Millisecond
	lastNudge  = 16 * firstNudge
)

// A prober finds out whether the peer is there, and whether it has all that was
// sent. It neither locks nor waits.
//
// A probe is an RDMA READ that fetches nothing of use. It needs no credit, the
// peer's device answers it, and the answer proves that all frames before it have
// arrived.
type prober struct {
	request     fabric.Send
	peerSoft    bool          // the peer's process answers probes, not its device
	keepAlive   time.Duration // the idle time before a probe; zero is never
	deadTimeout time.Duration // the time without an answer that means death; zero is never

	wanted         bool // a probe waits for room in the queue
	sent, answered uint64
	sentAt         time.Duration // of the oldest probe in flight

	// The stream's first confirmed bytes are known to have arrived. That will rise to
	// covered once the probe with the number coveredBy has been answered.
	confirmed, covered, coveredBy uint64

	nudgeAt, nudgeGap time.Duration // zero once the acceptor has been heard
}

func (p *prober) inFlight() int { return int(p.sent - p.answered) }

// want asks for a probe behind all frames sealed so far, and returns the value
// that answered will have once it is answered.
func (p *prober) want() uint64 {
	p.wanted = true
	return p.sent + 1
}

// post adds the probe that is wanted to b, if the connection may have that many
// more reads in flight. It reports whether it has.
func (p *prober) post(b *fabric.Batch, readsAllowed int, clock clock) bool {
	if p.inFlight() >= min(maxProbes, readsAllowed) {
		return false
	}
	if p.inFlight() == 0 {
		p.sentAt = clock.now()
	}
	p.wanted = false
	p.sent++
	b.Sends = append(b.Sends, p.request)
	return true
}

// cover notes that the probe just posted follows that many stream bytes.
func (p *prober) cover(bytes uint64) { p.covered, p.coveredBy = bytes, p.sent }

func (p *prober) noteAnswer() {
	if p.answered++; p.answered == p.coveredBy {
		p.confirmed = p.covered
	}
	p.nudgeAt = 0
}

func (p *prober) startNudging(now time.Duration) { p.nudgeGap, p.nudgeAt = firstNudge, now+firstNudge }

func (p *prober) nudge(now time.Duration) {
	p.want()
	if p.nudgeAt, p.nudgeGap = 0, 4*p.nudgeGap; p.nudgeGap <= lastNudge {
		p.nudgeAt = now + p.nudgeGap
	}
}

// keepAliveAt is when the connection will have been idle for long enough to probe,
// or zero. It is rounded up so that many idle connections share a wake-up.
func (p *prober) keepAliveAt(lastHeard time.Duration) time.Duration {
	if p.keepAlive == 0 || p.wanted || p.inFlight() > 0 {
		return 0
	}
	step := p.keepAlive/16 + 1
	return (lastHeard + p.keepAlive + step).Truncate(step)
}

// deadAt is when an unanswered probe means that the peer is gone, or zero.
func (p *prober) deadAt(lastHeard time.Duration) time.Duration {
	if p.deadTimeout == 0 || p.inFlight() == 0 && !p.wanted {
		return 0
	}
	return max(lastHeard, p.sentAt) + p.deadTimeout
}
