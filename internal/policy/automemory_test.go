package policy

import (
	"strconv"
	"testing"
	"testing/synctest"
	"time"
)

func TestFailureCacheDropsPortsThatAreNotDialledAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := failureCache{hosts: failureTable{}, ports: failureTable{}}
		const current = 10 // entries that have not expired, at any time
		for i := range 10000 {
			c.remember(peerKey{host: strconv.Itoa(i), port: "80"}, errNoRDMAAddress)
			time.Sleep(retryAfter / current)
		}
		if len(c.ports) < current || len(c.ports) > 100*current {
			t.Errorf("%d ports are remembered, of which %d have not expired", len(c.ports), current)
		}
	})
}

func TestFailureCacheWithManyHosts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := failureCache{hosts: failureTable{}, ports: failureTable{}, rechecks: map[peerKey]bool{}}
		key := func(i int) peerKey { return peerKey{host: strconv.Itoa(i), port: "80"} }
		const hosts = maxRemembered + 100
		for i := range hosts {
			c.remember(key(i), errRDMASlow)
		}
		if _, reason := c.recall(key(hosts - 1)); reason == nil {
			t.Error("a full table does not take new hosts")
		}
		time.Sleep(365 * 24 * time.Hour)
		remembered, rechecks := 0, 0
		for i := range hosts {
			recheck, reason := c.recall(key(i))
			if reason != nil {
				remembered++
			}
			if recheck && c.beginRecheck(key(i)) {
				rechecks++
			}
		}
		if remembered != maxRemembered || rechecks != maxRechecks {
			t.Errorf("%d hosts are remembered, and %d rechecked at once", remembered, rechecks)
		}
	})
}
