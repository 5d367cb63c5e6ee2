//go:build !linux

package pages

import "os"

// Off Linux no device sees the memory, so Go's heap serves, and the collector
// frees it. The allocator aligns a whole number of pages at least as well as
// atomics need.

func mapPages(size int) ([]byte, error) {
	page := os.Getpagesize()
	return make([]byte, (size+page-1)/page*page)[:size:size], nil
}

func unmap([]byte) error   { return nil }
func discard([]byte) error { return nil }
