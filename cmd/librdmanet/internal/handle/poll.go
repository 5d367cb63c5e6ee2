package handle

import (
	"github.com/rdmanet/rdmanet/internal/engine"
	"github.com/rdmanet/rdmanet/internal/policy"
)

// A Readiness is struct rdmanet_readiness. Its events have one bit for each engine.Direction.
type Readiness struct {
	ID            ID
	Events, Ready int16
}

// Poll sets each entry's Ready, and returns how many have any. It never waits. A handle that is
// not open is ready, so that the program's next call tells it so.
func (t *Table) Poll(entries []Readiness) (count int) {
	var round engine.Round
	for i := range entries {
		e := &entries[i]
		o, _ := t.objects.Load(e.ID)
		e.Ready = 0
		for d := range engine.Directions {
			if bit := int16(1) << d; e.Events&bit != 0 && isReady(o, d, &round) {
				e.Ready |= bit
			}
		}
		if e.Ready != 0 {
			count++
		}
	}
	return count
}

func isReady(o any, d engine.Direction, round *engine.Round) bool {
	if c, ok := o.(*conn); ok && c.usable.Load() && c.relay.Load() == nil {
		if s, ok := c.stream.(policy.Stream); ok {
			return round.Ready(s.Conn, d)
		}
	}
	return o == nil || o.(source).Ready(d)
}
