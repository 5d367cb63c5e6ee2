//go:build linux && cgo

package ibverbs

// #include "datapath.h"
import "C"

import (
	"slices"

	"github.com/rdmanet/rdmanet/internal/transport/fabric"
)

// The providers of erdma, MANA and cxgb4 find the queue pair of a completion by its number.
// Nothing keeps that queue pair from being freed during a poll, and a completion that it
// leaves behind is taken for one of the next queue pair with that number. They do drop a
// completion whose number is unused.

// A takenCompletion has left its queue, and waits for Poll.
type takenCompletion struct {
	id        uint64
	len       int // or the status, negated
	queuePair uint32
}

// destroyApart destroys q while its completion queue is not polled, and empties that queue
// before another queue pair can be made. It need not wake the queue's consumer, since a
// completion that came to an armed queue has raised its event.
func (q *QP) destroyApart() {
	s, number := q.cq.set, q.Number()
	q.device.numbers.Lock()
	defer q.device.numbers.Unlock()
	s.polling.Lock()
	defer s.polling.Unlock()
	q.destroy()
	s.taken = slices.DeleteFunc(s.taken, func(c takenCompletion) bool { return c.queuePair == number })
	// If the queue has failed, the next Poll reports that.
	for t := C.rn_take(q.cq.c); t.found > 0; t = C.rn_take(q.cq.c) {
		s.taken = append(s.taken, takenCompletion{uint64(t.completion.id), int(t.completion.len), uint32(t.qp_num)})
	}
}

// deliverTaken moves the oldest of s.taken to room, and returns how many. s.polling is held.
func (s *CQSet) deliverTaken(room []fabric.Completion) int {
	n := min(len(room), len(s.taken))
	for i, c := range s.taken[:n] {
		room[i] = fabric.Completion{ID: c.id, Len: c.len}
	}
	s.taken = s.taken[n:]
	return n
}
