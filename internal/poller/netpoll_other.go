//go:build !linux

package poller

import "runtime"

// Only Linux has queues that are shared, and so a loop that may poll for long.

func prepareNetpollTurns() {}
func yieldToNetpoller()    { runtime.Gosched() }
