package pages

import (
	"os"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"
)

// The kernel frees a page table when all the addresses that it covers are unmapped
// or mapped anew in one call. Neighbouring allocations share a table, so this file
// joins the discarded ones into runs, and replaces the whole tables in a run.

var (
	pageSize = uintptr(os.Getpagesize())

	// A table is a page of 8-byte entries. With 4 KiB pages one covers 2 MiB, and
	// one of the level above covers 1 GiB.
	tableSpan = pageSize * (pageSize / 8)
	upperSpan = tableSpan * (pageSize / 8)
)

// discarded holds each run of discarded addresses, from its start to its end and back.
var discarded = struct {
	mu      sync.Mutex // guards the maps
	endOf   map[uintptr]uintptr
	startOf map[uintptr]uintptr
}{endOf: map[uintptr]uintptr{}, startOf: map[uintptr]uintptr{}}

func roundDown(n, unit uintptr) uintptr { return n &^ (unit - 1) }
func roundUp(n, unit uintptr) uintptr   { return roundDown(n+unit-1, unit) }

// addToRun records a discarded range, and returns the run that it has become part of.
func addToRun(start, end uintptr) (runStart, runEnd uintptr) {
	d := &discarded
	d.mu.Lock()
	defer d.mu.Unlock()
	runStart, runEnd = start, end
	if before, ok := d.startOf[start]; ok {
		runStart = before
		delete(d.startOf, start)
	}
	if after, ok := d.endOf[end]; ok {
		runEnd = after
		delete(d.endOf, end)
	}
	d.endOf[runStart], d.startOf[runEnd] = runEnd, runStart
	return runStart, runEnd
}

// freeTables frees the page tables that the discarding of mem has left without use.
func freeTables(mem []byte) {
	base := unsafe.Pointer(&mem[0])
	start := uintptr(base)
	end := start + roundUp(uintptr(len(mem)), pageSize)
	runStart, runEnd := addToRun(start, end)
	from, to := start, start
	for _, span := range []uintptr{tableSpan, upperSpan} {
		// The tables of this level that mem has a part in, and that lie wholly in the run.
		first := max(roundDown(start, span), roundUp(runStart, span))
		last := min(roundUp(end, span), roundDown(runEnd, span))
		switch {
		case first >= last:
		case from == to:
			from, to = first, last
		default:
			from, to = min(from, first), max(to, last)
		}
	}
	if from < to {
		replace(unsafe.Add(base, int(from-start)), to-from)
	}
}

// replace puts a new mapping in the place of size bytes at target, in one step, so that
// a stale slice never faults. If the process is at a limit, the old mapping stays.
//
// The new one is prepared elsewhere, because after mlockall the kernel would fill a
// writable mapping with pages as it makes it. It starts at the boundary of a table: if
// it shared one with a neighbour, moving it would make a new table at target. Linux 6.12
// aligns such a mapping by itself, but 6.1 does not.
func replace(target unsafe.Pointer, size uintptr) {
	area, err := unix.MmapPtr(-1, 0, nil, size+tableSpan, unix.PROT_NONE, anonymous|unix.MAP_NORESERVE)
	if err != nil {
		return
	}
	whole := unsafe.Slice((*byte)(area), size+tableSpan)
	offset := roundUp(uintptr(area), tableSpan) - uintptr(area)
	before, fresh, after := whole[:offset], whole[offset:offset+size], whole[offset+size:]
	if unix.Munlock(whole) == nil && unix.Mprotect(fresh, readWrite) == nil {
		if _, err := unix.MremapPtr(unsafe.Pointer(&fresh[0]), size, target, size, unix.MREMAP_MAYMOVE|unix.MREMAP_FIXED); err == nil {
			// Another thread may already have mapped something in the gap between these.
			if len(before) > 0 {
				Unmap(before)
			}
			Unmap(after)
			return
		}
	}
	Unmap(whole)
}
