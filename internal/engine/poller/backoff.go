package poller

import "time"

const (
	// shortSpin is how long a spin usually lasts. It is about what it costs to sleep
	// and be woken, so a spin that fails at most doubles the cost of a wait.
	shortSpin = 40 * time.Microsecond

	// longSpin is for spins after a failure. The peer has probably gone to sleep too
	// by then, and its answer takes a wake-up longer.
	longSpin = 100 * time.Microsecond

	// maxSkips is the most waits in a row that go without a spin.
	maxSkips = 255
)

// A Backoff keeps one kind of wait from spinning while that does not pay, as when
// the peer is slow or needs the core that the spin would use. After two failures
// in a row it skips a wait, and each further failure doubles the number skipped.
// The zero value spins.
type Backoff struct {
	penalty uint8 // waits to skip after the next failure; above zero if one was recent
	skips   uint8 // waits still to skip
}

// try reports whether this wait should spin.
func (b *Backoff) try() bool {
	if b.skips == 0 {
		return true
	}
	b.skips--
	return false
}

// limit returns how long a spin may last.
func (b *Backoff) limit() time.Duration {
	if b.penalty > 0 {
		return longSpin
	}
	return shortSpin
}

// record notes whether a spin paid.
func (b *Backoff) record(paid bool) {
	if paid {
		b.penalty /= 2
		return
	}
	b.skips, b.penalty = b.penalty, uint8(min(2*int(b.penalty)+1, maxSkips))
}
