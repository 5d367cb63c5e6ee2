package threads

import "context"

// A Limit bounds how many calls sleep in the kernel at once. It holds a token for each call between
// Begin and End. Nothing between those may wait for another goroutine. A nil Limit bounds nothing.
type Limit chan struct{}

// These are nil until Reserve. They are two so that a silent host cannot hold up the work of this one.
var (
	Local  Limit // for calls that wait only for this host's kernel or card
	Remote Limit // for calls that can wait for another host, which may take minutes
)

// Begin waits for a turn.
func (l Limit) Begin() {
	if l != nil {
		l <- struct{}{}
	}
}

// BeginContext waits for a turn, and fails if ctx ends first.
func (l Limit) BeginContext(ctx context.Context) error {
	if l == nil {
		return nil
	}
	select {
	case l <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// End gives the turn back.
func (l Limit) End() {
	if l != nil {
		<-l
	}
}
