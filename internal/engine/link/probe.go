package link

import (
	"time"

	"github.com/rdmanet/rdmanet/internal/transport/fabric"
)

// An iWARP acceptor can overlook a first message that comes just as its driver takes
// over the socket, until more bytes follow. So a dialer that hears nothing sends a
// few probes, each four times later than the last.
const (
	firstNudge = 100 * time.Millisecond
	lastNudge  = 16 * firstNudge
)

// A prober finds out whether the peer is there, and whether it has all that was sent.
//
// A probe is an RDMA READ that fetches nothing of use. It needs no credit, the
// peer's device answers it, and the answer proves that all messages before it have
// arrived.
type prober struct {
	request        fabric.Send
	wanted         bool // a probe waits for a place in the queue
	sent, answered uint64
	sentAt         time.Duration     // of the oldest probe in flight
	follows        [maxProbes]uint64 // for each probe in flight, how many messages

	nudgeAt, nudgeGap time.Duration // zero once the acceptor has been heard
}

// Probe asks for a probe behind all messages sent so far.
func (l *Link) Probe() { l.prober.wanted = true }

// ProbeRequest returns the work request of a probe, for one-sided work to use under its own IDs.
func (l *Link) ProbeRequest() fabric.Send { return l.prober.request }

// ProbesInFlight is how much of the read depth the link itself uses.
func (l *Link) ProbesInFlight() int { return int(l.prober.sent - l.prober.answered) }

// Probing reports whether a probe is wanted or in flight, and since when one has been in flight.
func (l *Link) Probing() (since time.Duration, ok bool) {
	return l.prober.sentAt, l.prober.wanted || l.ProbesInFlight() > 0
}

func (l *Link) addProbe(now time.Duration) {
	p := &l.prober
	if l.ProbesInFlight() == 0 {
		p.sentAt = now
	}
	p.follows[p.sent%maxProbes] = l.queue.sent
	p.wanted = false
	p.sent++
	l.batch.Sends = append(l.batch.Sends, p.request)
}

// ProbeAnswered handles the completion of a probe.
func (l *Link) ProbeAnswered() {
	p := &l.prober
	l.confirm(p.follows[p.answered%maxProbes])
	p.answered++
	p.nudgeAt = 0
}

// ConfirmByTransport confirms all messages if the link runs on TCP, and the peer's kernel
// has acknowledged them. That works while the peer's process is stopped and answers no probe.
func (l *Link) ConfirmByTransport() {
	if ep, ok := l.ep.(fabric.Acknowledger); ok && l.up && !l.HasBatch() && ep.Acknowledged() {
		l.confirm(l.queue.sent)
	}
}

// StartNudging is called by a dialer after its handshake.
func (l *Link) StartNudging(now time.Duration) {
	l.prober.nudgeGap, l.prober.nudgeAt = firstNudge, now+firstNudge
}

// NudgeAt is when Nudge is due, or zero.
func (l *Link) NudgeAt() time.Duration { return l.prober.nudgeAt }

// Nudge asks for a probe, since the acceptor has not been heard.
func (l *Link) Nudge(now time.Duration) {
	p := &l.prober
	p.wanted, p.nudgeAt = true, 0
	if p.nudgeGap *= 4; p.nudgeGap <= lastNudge {
		p.nudgeAt = now + p.nudgeGap
	}
}
