package iwarp

import "time"

const (
	// emptyBurst is how many empty frames are read at once, and emptyInterval how
	// often one more is after that.
	emptyBurst    = 1024
	emptyInterval = time.Millisecond

	// throttlePause is how long the reader sleeps while the limit is exceeded.
	throttlePause = 10 * time.Millisecond
)

// An emptyLimit bounds the rate of frames that move nothing and use no receive, such
// as probes. Flow control does not hold those back, so a peer could keep a core busy
// with them. While the limit is exceeded the socket is not read, and TCP slows the
// peer down. The zero value is ready.
type emptyLimit struct {
	excess     int64     // empty frames, less those that have been allowed for
	refilledAt time.Time // when time last lowered excess
}

func (l *emptyLimit) noteEmpty() { l.excess++ }

// notePayload allows one more empty frame, since a probe may confirm each write.
func (l *emptyLimit) notePayload() { l.excess-- }

// exceeded reports whether reading must pause. Below the limit it does not read the clock.
func (l *emptyLimit) exceeded() bool { return l.excess > emptyBurst && l.refill() > emptyBurst }

// refill allows for the time that has passed, and returns the excess that remains.
func (l *emptyLimit) refill() int64 {
	now := time.Now()
	if allowed := int64(now.Sub(l.refilledAt) / emptyInterval); allowed > 0 {
		l.excess, l.refilledAt = max(0, l.excess-allowed), now
	}
	return l.excess
}
