package meeting

import (
	"context"
	"net/netip"
	"sync"
)

// turnsPerHost is how many queue pairs a listener makes for one host before a message
// has come through them. Anyone who can reach the TCP port can ask for one, and it pins
// memory, takes a place in the backlog, and may keep a thread in the kernel for a second.
const turnsPerHost = 16

// hostTurns hands out those turns. The zero value is ready.
type hostTurns struct {
	mu     sync.Mutex // guards byHost, and the users of each entry
	byHost map[netip.Addr]*turns
}

type turns struct {
	taken chan struct{} // holds a token for each
	users int           // that have a turn or wait for one
}

// await waits for a turn of host's until ctx ends. end may be called more than once.
func (h *hostTurns) await(ctx context.Context, host netip.Addr) (end func(), ok bool) {
	t := h.addUsers(host, 1)
	end = sync.OnceFunc(func() {
		<-t.taken
		h.addUsers(host, -1)
	})
	select {
	case t.taken <- struct{}{}: // a free turn is taken even if ctx has ended
		return end, true
	default:
	}
	select {
	case t.taken <- struct{}{}:
		return end, true
	case <-ctx.Done():
		h.addUsers(host, -1)
		return nil, false
	}
}

func (h *hostTurns) addUsers(host netip.Addr, n int) *turns {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.byHost == nil {
		h.byHost = map[netip.Addr]*turns{}
	}
	t := h.byHost[host]
	if t == nil {
		t = &turns{taken: make(chan struct{}, turnsPerHost)}
		h.byHost[host] = t
	}
	if t.users += n; t.users == 0 {
		delete(h.byHost, host)
	}
	return t
}
