package deadline

import (
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

func TestOnlyTheLastSettingPasses(t *testing.T) {
	const none = time.Duration(-1 << 62)
	for name, c := range map[string]struct{ settings, want []time.Duration }{
		"once":            {[]time.Duration{time.Second}, []time.Duration{time.Second}},
		"moved later":     {[]time.Duration{time.Second, time.Hour}, []time.Duration{time.Hour}},
		"moved earlier":   {[]time.Duration{time.Hour, time.Second}, []time.Duration{time.Second}},
		"cleared":         {[]time.Duration{time.Second, none}, nil},
		"cleared and set": {[]time.Duration{time.Second, none, time.Minute}, []time.Duration{time.Minute}},
		"in the past":     {[]time.Duration{time.Second, -time.Second}, []time.Duration{0}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var mu sync.Mutex
				var got []time.Duration
				start := time.Now()
				d := New(&mu, func() { got = append(got, time.Since(start)) })
				mu.Lock()
				for _, after := range c.settings {
					if after == none {
						d.Set(time.Time{})
					} else {
						d.Set(start.Add(after))
					}
				}
				mu.Unlock()
				time.Sleep(24 * time.Hour)
				mu.Lock()
				defer mu.Unlock()
				if !slices.Equal(got, c.want) || d.Passed() != (c.want != nil) {
					t.Errorf("passed at %v, and Passed is %v; want %v", got, d.Passed(), c.want)
				}
			})
		})
	}
}

// net/http does this on every request.
func TestCancellingAReadNeedsNoTimer(t *testing.T) {
	d := New(new(sync.Mutex), func() {})
	d.Set(time.Unix(1, 0))
	passed := d.Passed()
	if d.Set(time.Time{}); !passed || d.Passed() || d.timer != nil {
		t.Errorf("passed %v and then %v, with timer %v", passed, d.Passed(), d.timer)
	}
}
