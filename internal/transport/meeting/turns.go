package meeting

import (
	"context"
	"net/netip"
	"slices"
	"sync"
)

// turnsPerHost is how many queue pairs a listener makes for one host before a message
// has come through them. Anyone who can reach the TCP port can ask for one, and it pins
// memory, takes a place in the backlog, and may keep a thread in the kernel for a second.
const turnsPerHost = 16

// hostTurns hands out those turns. The zero value is ready.
type hostTurns struct {
	mu     sync.Mutex // guards byHost and its entries
	byHost map[netip.Addr]*turns
}

type turns struct {
	taken   int
	waiting []chan struct{} // oldest first; each is closed to give its owner a turn
}

// await waits for a turn of host's until ctx ends. Only the first call of end counts,
// and it says whether the turn has led to a connection.
func (h *hostTurns) await(ctx context.Context, host netip.Addr) (end func(connected bool), ok bool) {
	t, granted := h.join(host)
	select {
	case <-granted:
	case <-ctx.Done():
		if h.withdraw(t, granted) {
			return nil, false
		}
	}
	var once sync.Once
	return func(connected bool) { once.Do(func() { h.passOn(host, connected) }) }, true
}

func (h *hostTurns) join(host netip.Addr) (t *turns, granted chan struct{}) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.byHost == nil {
		h.byHost = map[netip.Addr]*turns{}
	}
	if t = h.byHost[host]; t == nil {
		t = new(turns)
		h.byHost[host] = t
	}
	if granted = make(chan struct{}); t.taken < turnsPerHost {
		t.taken++
		close(granted)
	} else {
		t.waiting = append(t.waiting, granted)
	}
	return t, granted
}

// withdraw ends a wait, and reports false if it has been given a turn already.
func (h *hostTurns) withdraw(t *turns, granted chan struct{}) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	i := slices.Index(t.waiting, granted)
	if i >= 0 {
		t.waiting = slices.Delete(t.waiting, i, i+1)
	}
	return i >= 0
}

// passOn gives a turn to the request that has waited longest. A wasted one goes to the
// newest, so that a client need not wait until a flood of idle requests has timed out.
func (h *hostTurns) passOn(host netip.Addr, connected bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	t := h.byHost[host]
	if len(t.waiting) == 0 {
		if t.taken--; t.taken == 0 {
			delete(h.byHost, host)
		}
		return
	}
	next := len(t.waiting) - 1
	if connected {
		next = 0
	}
	close(t.waiting[next])
	t.waiting = slices.Delete(t.waiting, next, next+1)
}
