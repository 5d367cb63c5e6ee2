package poller

// maxSkips is the most waits that go without a spin after spins have failed.
const maxSkips = 255

// A Backoff keeps one kind of wait from spinning while that does not pay, as when
// the peer is slow or needs the core that the spin would use. After two failures
// in a row it skips a wait, and each further failure doubles the number skipped.
// The zero value spins.
type Backoff struct {
	penalty uint8 // waits to skip after the next failure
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

// record notes whether a spin paid.
func (b *Backoff) record(paid bool) {
	if paid {
		b.penalty /= 4
		return
	}
	b.skips, b.penalty = b.penalty, uint8(min(2*int(b.penalty)+1, maxSkips))
}
