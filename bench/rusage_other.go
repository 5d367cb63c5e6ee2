//go:build !unix

package main

import "time"

// processUsage returns zeros, which leaves the figures of CPU time out of the results.
func processUsage() (cpu time.Duration, switches int64) { return 0, 0 }
