//go:build linux

package hca

import (
	"slices"
	"testing"
)

func TestCQsShrinkToTheirSurvivorsAndGrowBack(t *testing.T) {
	before := baseline(t)
	t.Run("work", shrinkAndGrowBack)
	before.returns(t)
}

func shrinkAndGrowBack(t *testing.T) {
	freshDevice(t, 2)
	l := listen(t, deviceAddr(t), testOptions)
	connections := func(n int) (ends []*end) {
		for range n {
			a, b := connect(t, l, l.Addr(), testOptions)
			ends = append(ends, a, b)
		}
		return ends
	}
	ends := connections(10)
	q := roomOf(ends[0].End).queue
	wantCQs(t, q, 1023, 2047, 4095) // with 3, 6 and 11 ends
	wantCapacities := func(shrunk ...int) {
		t.Helper()
		want := shrunk
		if !q.driver.ShrinksCQs() {
			want = []int{1023, 2047, 4095}
		}
		var got []int
		if !eventually(t, func() bool {
			q.resizing.Lock()
			defer q.resizing.Unlock()
			got = cqSizes(q, func(c *cq) int { return c.capacity })
			return slices.Equal(got, want)
		}) {
			t.Fatalf("the CQs have room for %v entries, want %v", got, want)
		}
	}

	// The CQs shrink while they hold all the completions that the survivors can have.
	survivors := slices.Concat(ends[4:6], ends[14:])
	for _, e := range slices.Concat(ends[:4], ends[6:14]) {
		e.Close()
	}
	fillCQs(survivors)
	wantCapacities(1023, 1023, 2047)
	emptyCQs(t, survivors)

	pollAll(q)
	newcomers := connections(6)
	wantCQs(t, q, 1023, 2047, 4095)
	wantCapacities(1023, 2047, 4095)
	fillCQs(newcomers)
	emptyCQs(t, newcomers)

	for _, e := range newcomers {
		e.Close()
	}
	wantCapacities(1023, 1023, 2047)
}

// A resize holds up polls, so endpoints that come and go must not cause one each time.
func TestCQKeepsWhatWasNeededSinceTheLastTrim(t *testing.T) {
	c := &cq{capacity: 8191, reserved: 100}
	q := &queue{cqs: []*cq{c}}
	r, ok := q.tryReserve(5000)
	if !ok {
		t.Fatal("the CQ is full too soon")
	}
	r.release()
	q.trim()
	if c.capacity != 8191 || c.fit(c.peak) != firstCQSize {
		t.Errorf("the CQ has room for %d entries, and after the next trim for %d", c.capacity, c.fit(c.peak))
	}
}
