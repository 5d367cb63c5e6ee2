package fifo

import (
	"math/rand/v2"
	"slices"
	"testing"
)

func TestQueueAgreesWithASlice(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 1))
	var q Queue[int]
	var want []int
	for i := range 5000 {
		switch n := rng.IntN(9); {
		case n < 4:
			q.Push(i)
			want = append(want, i)
		case n < 5:
			q.PushFront(i)
			want = slices.Insert(want, 0, i)
		case len(want) > 0:
			if got := q.Pop(); got != want[0] {
				t.Fatalf("step %d: Pop = %d, want %d", i, got, want[0])
			}
			want = want[1:]
		}
		if last := len(want) - 1; q.Len() != len(want) || last >= 0 && *q.At(last) != want[last] {
			t.Fatalf("step %d: the queue has %d items and a wrong last one, want %d", i, q.Len(), len(want))
		}
	}
}
