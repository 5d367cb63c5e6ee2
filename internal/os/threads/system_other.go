//go:build !linux

package threads

// canStart is true here, since these systems allow each process thousands of threads.
func canStart() bool { return true }

func growDescriptorTable() {}
