package main

import (
	"context"
	"time"

	"github.com/rdmanet/rdmanet/rdmanet"
)

// This file waits for changes in a connection that no Read or Write would report.

const (
	firstPause   = time.Millisecond
	longestPause = 500 * time.Millisecond

	// stallLimit is how long the last bytes for a connection may stand still, once
	// it is certain to end, before rdmacat stops waiting for them to arrive.
	stallLimit = 30 * time.Second

	// disconnectLimit is how long rdmacat delays its exit for a peer that does not answer.
	disconnectLimit = 250 * time.Millisecond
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

// awaitDisconnects lets the closed connections of this process finish. A peer's Close
// learns that its bytes arrived from an answer that only a live process gives, and an
// exit straight after its EOF could come before that answer.
func awaitDisconnects(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, disconnectLimit)
	defer cancel()
	await(ctx, func() bool { return rdmanet.ReadMetrics().Open == 0 })
}
