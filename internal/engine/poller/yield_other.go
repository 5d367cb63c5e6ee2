//go:build !linux

package poller

// schedYield does nothing: only Linux has devices whose queues the loop spins on.
func schedYield() {}
