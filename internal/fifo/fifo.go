// Package fifo is a first-in, first-out queue for the data path, which must not
// allocate once it is warm.
package fifo

// A Queue is a ring that grows as it fills. The zero value is empty.
type Queue[T any] struct {
	ring    []T // its length is zero or a power of two
	head, n int
}

// Over returns an empty queue that uses ring until it outgrows it. The length of
// ring is a power of two.
func Over[T any](ring []T) Queue[T] { return Queue[T]{ring: ring} }

// Len returns the number of items.
func (q *Queue[T]) Len() int { return q.n }

// At returns the item i places from the front. The pointer is valid until the
// queue next changes.
func (q *Queue[T]) At(i int) *T { return &q.ring[(q.head+i)&(len(q.ring)-1)] }

// Push adds v at the back.
func (q *Queue[T]) Push(v T) {
	if q.n == len(q.ring) {
		q.grow()
	}
	*q.At(q.n) = v
	q.n++
}

// PushFront adds v at the front.
func (q *Queue[T]) PushFront(v T) {
	if q.n == len(q.ring) {
		q.grow()
	}
	q.head--
	q.n++
	*q.At(0) = v
}

// Pop removes and returns the front item, which must exist.
func (q *Queue[T]) Pop() T {
	var v T
	front := q.At(0)
	v, *front = *front, v
	q.head++
	q.n--
	return v
}

// DeleteFunc removes the items for which del returns true.
func (q *Queue[T]) DeleteFunc(del func(T) bool) {
	for range q.n {
		v := q.Pop()
		if !del(v) {
			q.Push(v)
		}
	}
}

func (q *Queue[T]) grow() {
	ring := make([]T, max(2, 2*q.n))
	for i := range q.n {
		ring[i] = *q.At(i)
	}
	q.ring, q.head = ring, 0
}
