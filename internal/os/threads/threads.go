// Package threads lets a program do without new threads once it runs.
//
// Go starts a thread whenever all that it has are in system calls, and it aborts the program
// if the system refuses. But it keeps idle threads for good. So a program is safe if it starts
// enough of them at once, and limits how many calls can sleep in the kernel at the same time.
package threads

import "runtime"

const (
	// These size the two limits. An RDMA card's firmware runs a few dozen commands at a time.
	localCalls, remoteCalls = 32, 16

	// perProcessor allows for a thread that runs Go code, and for one that is
	// still in a short system call and has had its processor taken away.
	perProcessor = 2

	// spares are for the runtime's own work, for looking up names, and for the
	// calls that a program makes once for each device and not for each connection.
	spares = 16
)

// Reserve starts all the threads that the program will need, sets the limits, and fixes GOMAXPROCS.
// If the system allows fewer, it takes half of those, so that other processes can still start, and
// makes the program run less at once. It must be called before any other use of rdmanet.
func Reserve() {
	processors := runtime.GOMAXPROCS(1) // so that Go starts only one thread at a time
	wanted := localCalls + remoteCalls + perProcessor*processors + spares
	got := start(wanted)
	share := func(n int) int { return max(1, n*got/wanted) }
	Local, Remote = make(Limit, share(localCalls)), make(Limit, share(remoteCalls))
	runtime.GOMAXPROCS(share(processors))
	growDescriptorTable()
}

// start leaves up to wanted threads idle, and returns how many.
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
