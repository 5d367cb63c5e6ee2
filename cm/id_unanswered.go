package cm

import "time"

// On iWARP a request cannot be withdrawn. Until it has been answered or has timed
// out, the kernel makes rdma_disconnect and rdma_destroy_id wait, each on a thread.
// A dialer that has given up therefore waits for that answer in Go first.

// answerTimeout is longer than siw waits for an answer, which is 10 seconds. After
// it the wait goes on in the kernel.
const answerTimeout = 15 * time.Second

// expectAnswer notes that id is about to send a request on iWARP.
func (id *ID) expectAnswer() {
	id.mu.Lock()
	defer id.mu.Unlock()
	id.answered = make(chan struct{})
}

// noteAnswer ends awaitAnswer. id.mu is held.
func (id *ID) noteAnswer() {
	if id.answered != nil {
		close(id.answered)
		id.answered = nil
	}
}

// awaitAnswer waits, without a thread, until id has no request outstanding.
// id.calls is held.
func (id *ID) awaitAnswer() {
	id.mu.Lock()
	answered := id.answered
	id.mu.Unlock()
	// Nobody fetches events from the channel of a dialer that has given up.
	if answered == nil || id.dialChannel != nil && id.moveToSharedChannel() != nil {
		return
	}
	select {
	case <-answered:
	case <-time.After(answerTimeout):
		id.mu.Lock()
		defer id.mu.Unlock()
		id.noteAnswer()
	}
}
