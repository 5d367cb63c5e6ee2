//go:build unix

package main

import (
	"syscall"
	"time"
)

// processUsage returns the CPU time and the context switches of this process so far.
func processUsage() (cpu time.Duration, switches int64) {
	var u syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &u) // it fails only on invalid arguments
	//nolint:unconvert // The fields have 32 bits on some systems.
	return time.Duration(u.Utime.Nano() + u.Stime.Nano()), int64(u.Nvcsw + u.Nivcsw)
}
