//go:build !linux

package memlock

// Limit reports no limit: only on Linux is anything pinned.
func Limit() (bytes int64, limited bool) { return 0, false }

// UseSIW does nothing: only Linux has that driver.
func UseSIW() {}
