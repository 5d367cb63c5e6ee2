// Package threads lets a program do without new threads once it runs.
//
// Go starts a thread whenever all that it has are in system calls, and it aborts the program
// if the system refuses. But it keeps idle threads for good. So a program is safe if it starts
// enough of them at once, and limits how many calls can sleep in the kernel at the same time.
package threads

import "runtime"

const (
	// sleepers is how many calls may be between Begin and End after Reserve. A card
	// runs about as many commands at a time.
	sleepers = 32

	// perProcessor allows for a thread that runs Go code, and for one that is
	// still in a short system call and has had its processor taken away.
	perProcessor = 2

	// spares are for the runtime's own work, for looking up names, and for the few
	// calls that sleep without Begin, of which only one of a kind runs at a time.
	spares = 16
)

// turns holds a token for each call between Begin and End. It is nil unless Reserve was called.
var turns chan struct{}

// Begin comes before a call that can sleep in the kernel, and End after it. Nothing between them
// may wait for a lock or for another goroutine. They do nothing unless Reserve was called.
func Begin() {
	if turns != nil {
		turns <- struct{}{}
	}
}

// End follows Begin.
func End() {
	if turns != nil {
		<-turns
	}
}

// Reserve starts all the threads that the program will need, and fixes GOMAXPROCS. If the system
// allows fewer, it takes half of those, so that other processes can still start, and makes the
// program run less at once. It must be called before any other use of rdmanet.
func Reserve() {
	processors := runtime.GOMAXPROCS(1) // so that Go starts only one thread at a time
	wanted := sleepers + perProcessor*processors + spares
	got := start(wanted)
	turns = make(chan struct{}, max(1, sleepers*got/wanted))
	runtime.GOMAXPROCS(max(1, processors*got/wanted))
	growDescriptorTable()
}

// start leav// start leaves up to wanted threads idle, and returns how many.
func start(wanted int) int {
	var held []holder
	for len(held) < wanted && canStart() {
		// Go may need threads while canStart is in the kernel, so two are left idle for that.
		first, second := hold(), hold()
		held = append(held, hold())
		first.release(true)
		second.release(true)
	}
	kept := len(held)
	if kept < wanted {
		kept /= 2
	}
	for i, h := range held {
		h.release(i < kept)
	}
	return kept
}

// A holder is a goroutine that keeps a thread to itself, so that Go needs another for the rest.
type holder struct {
	keep chan bool
	done chan struct{}
}

func hold() holder {
	h, locked := holder{make(chan bool), make(chan struct{})}, make(chan struct{})
	go func() {
		defer close(h.done)
		runtime.LockOSThread()
		close(locked)
		if <-h.keep {
			runtime.UnlockOSThread() // otherwise the thread ends with the goroutine
		}
	}()
	<-locked
	return h
}

// release ends the goroutine, and its thread too unless keep is set.
func (h holder) release(keep bool) {
	h.keep <- keep
	<-h.done
}
