package main

import (
	"context"
	"time"
)

// This file waits for changes in a connection that no Read or Write would report.

const (
	firstPause   = time.Millisecond
	longestPause = 500 * time.Millisecond

	// stallLimit is how long the last bytes for a connection may stand still, once
	// it is certain to end, before rdmacat stops waiting for them to arrive.
	stallLimit = 30 * time.Second
)

// await asks done, at growing intervals, until that says yes or ctx ends. It
// reports whether done said yes.
func await(ctx context.Context, done func() bool) bool {
	for pause := firstPause; !done(); pause = min(2*pause, longestPause) {
		select {
		case <-ctx.Done():
			return false
		case <-time.After(pause):
		}
	}
	return true
}

// awaitProgress is await that also gives up when the mark that look returns has
// stayed the same for stallLimit.
func awaitProgress(ctx context.Context, look func() (mark int64, done bool)) (done bool) {
	lastMark, since := int64(0), time.Now()
	await(ctx, func() bool {
		var mark int64
		if mark, done = look(); mark != lastMark {
			lastMark, since = mark, time.Now()
		}
		return done || time.Since(since) >= stallLimit
	})
	return done
}
