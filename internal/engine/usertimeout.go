package engine

import (
	"syscall"
	"time"

	"github.com/rdmanet/rdmanet/internal/engine/trunk"
	"github.com/rdmanet/rdmanet/internal/transport/fabric"
)

// userTimeoutChecks is how often a connection is looked at within its user timeout.
const userTimeoutChecks = 8

var errUserTimeout = fabric.Failure(syscall.ETIMEDOUT, "the peer has taken no bytes within TCP_USER_TIMEOUT")

// A userTimeout is what SetUserTimeout has set up. The runner's lock guards it.
type userTimeout struct {
	limit time.Duration
	timer *time.Timer

	unconfirmedSince time.Duration // zero if all bytes had arrived at the last check
	blockedSince     time.Duration // zero if no Write was waiting
	written          uint64        // the count of bytes at that check
}

// SetUserTimeout does what TCP_USER_TIMEOUT does. The connection fails with ETIMEDOUT once
// written bytes have not reached the peer for that long. Zero turns it off.
func (c *Conn) SetUserTimeout(limit time.Duration) error {
	return c.whileInUse(func() {
		c.userTimeout.stop()
		if c.userTimeout = nil; limit > 0 {
			u := &userTimeout{limit: limit}
			u.timer = time.AfterFunc(limit/userTimeoutChecks, func() { _ = c.whileInUse(func() { c.checkUserTimeout(u) }) })
			c.userTimeout = u
		}
	})
}

func (u *userTimeout) stop() {
	if u != nil {
		u.timer.Stop()
	}
}

func (c *Conn) checkUserTimeout(u *userTimeout) {
	r, s, now := c.runner, &c.stream, c.runner.now()
	if c.userTimeout != u || c.hasEnded() {
		return
	}
	if !s.BytesArrived() && r.ep.phase == connected {
		r.trunk.ConfirmByTransport(now)
		r.link.Probe()
	}
	switch written := s.Stats().BytesWritten; {
	case s.Unwritten() == 0:
		u.blockedSince = 0
	case u.blockedSince == 0 || written != u.written:
		u.blockedSince, u.written = now, written
	}
	switch {
	case s.BytesArrived():
		u.unconfirmedSince = 0
	case u.unconfirmedSince < r.trunk.ProgressAt() || u.unconfirmedSince == 0:
		u.unconfirmedSince = now
	}
	if since := trunk.Earliest(u.blockedSince, u.unconfirmedSince); since != 0 && now-since >= u.limit {
		c.failWith(errUserTimeout)
		return
	}
	u.timer.Reset(u.limit / userTimeoutChecks)
}

// Fail resets the connection, and makes its reads and writes return cause until it is closed.
func (c *Conn) Fail(cause error) { _ = c.whileInUse(func() { c.failWith(cause) }) }

func (c *Conn) failWith(cause error) {
	c.closer.failure, c.closer.linger = cause, 0
	c.end(trunk.Reset)
	c.writes.ready.Wake()
}
