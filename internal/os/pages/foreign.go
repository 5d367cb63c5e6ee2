package pages

import (
	"syscall"
	"unsafe"

	"github.com/rdmanet/rdmanet/internal/transport/fabric"
)

// goMemory is the error for memory that Go's runtime looks after.
func goMemory(where string) error {
	return fabric.Failure(syscall.EINVAL, "the memory is Go's own, "+where+"; use memory from mmap or from C, or NewRegion")
}

// Inspect checks that all of mem is readable memory that is not Go's, and reports
// whether all of it is writable too. Off Linux it looks only for Go's heap.
func Inspect(mem []byte) (writable bool, err error) {
	if len(mem) == 0 {
		return false, fabric.Failure(syscall.EINVAL, "the memory is empty")
	}
	if _, span, _ := findObject(addressOf(mem), 0, 0); span != nil {
		return false, goMemory("on its heap or a stack")
	}
	return inspectMappings(mem)
}

func addressOf(mem []byte) uintptr { return uintptr(unsafe.Pointer(&mem[0])) }

// findObject returns the span of Go's heap that holds address p, or nil. Stacks lie in
// spans too. No public function tells this, and the runtime promises to keep this one.
//
//go:linkname findObject runtime.findObject
func findObject(p, refBase, refOff uintptr) (base uintptr, span unsafe.Pointer, index uintptr)
