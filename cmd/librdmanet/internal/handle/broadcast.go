package handle

// A broadcast wakes all who wait for a change. Its owner's lock guards it.
type broadcast struct{ waiters chan struct{} }

// next returns a channel that the next announce closes.
func (b *broadcast) next() <-chan struct{} {
	if b.waiters == nil {
		b.waiters = make(chan struct{})
	}
	return b.waiters
}

func (b *broadcast) announce() {
	if b.waiters != nil {
		close(b.waiters)
		b.waiters = nil
	}
}
