package pages

import (
	"errors"
	"syscall"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"
)

// zeroedGlobal is too large to lie in the last page of the program's file.
var zeroedGlobal [1 << 20]byte

// The kernel joins such memory to the mapping of the zeroed variables. That is where
// malloc's heap starts if addresses are not randomised, and where the mappings of a
// program that has loaded Go as a library may lie.
func TestMemoryBehindTheProgramIsNotGos(t *testing.T) {
	all, err := readMappings()
	if err != nil {
		t.Fatal(err)
	}
	_, end := programImage(all)
	behind := unsafe.Add(nil, end)
	_, err = unix.MmapPtr(-1, 0, behind, pageSize, readWrite, anonymous|unix.MAP_FIXED_NOREPLACE)
	mem := unsafe.Slice((*byte)(behind), pageSize)
	if err == nil {
		defer Unmap(mem)
	} else if !errors.Is(err, syscall.EEXIST) { // or else malloc's heap is there already
		t.Fatal(err)
	}
	if writable, err := Inspect(mem); err != nil || !writable {
		t.Errorf("the page behind the program: writable is %v, error is %v", writable, err)
	}
	if _, err := Inspect(zeroedGlobal[len(zeroedGlobal)-1:]); !errors.Is(err, syscall.EINVAL) {
		t.Errorf("a global variable: error is %v, want EINVAL", err)
	}
}
