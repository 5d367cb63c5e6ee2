//go:build cgo && (linux || windows)

package main

// frameSize is just over half of a stack of 128 KiB.
const frameSize = 65 << 10

// frameIndex stays zero, but the compiler cannot know that.
var frameIndex int

// withHeadroom runs f with about 60 KiB of free stack below it.
//
// A signal handler that lacks SA_ONSTACK runs on the stack of the goroutine that it
// interrupts, and silently overwrites other memory if that is too small. Programs do install
// such handlers, and Ruby's trap always does. A large frame makes Go grow the stack, and
// keeps it from shrinking the stack again. The frame is never touched, so it costs no time.
//
//go:noinline
func withHeadroom[T any](f func() T) T {
	if frameIndex != 0 {
		var frame [frameSize]byte
		frame[frameIndex]++
		frameIndex = int(frame[frameIndex/2])
	}
	return f()
}
