package pages

import (
	"fmt"
	"os"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/rdmanet/rdmanet/internal/transport/fabric"
)

// A mapping is a line of /proc/self/maps.
type mapping struct {
	start, end uintptr
	rights     string // such as "rw-p"
	inode      uint64 // zero if it maps no file
}

func readMappings() ([]mapping, error) {
	text, err := os.ReadFile("/proc/self/maps")
	if err != nil {
		return nil, err
	}
	var all []mapping
	for line := range strings.Lines(string(text)) {
		var m mapping
		var offset, device string
		if _, err := fmt.Sscanf(line, "%x-%x %s %s %s %d", &m.start, &m.end, &m.rights, &offset, &device, &m.inode); err != nil {
			return nil, fmt.Errorf("cannot read %q in /proc/self/maps: %w", line, err)
		}
		all = append(all, m)
	}
	return all, nil
}

// programImage returns the addresses of the program's code, constants and global
// variables: the mappings of its file, and the zeroed one that follows them.
func programImage(all []mapping) (start, end uintptr) {
	code := reflect.ValueOf(readMappings).Pointer()
	first := slices.IndexFunc(all, func(m mapping) bool { return m.end > code })
	last, inode := first, all[first].inode
	for first > 0 && all[first-1].inode == inode {
		first--
	}
	for last+1 < len(all) && all[last+1].inode == inode {
		last++
	}
	if last+1 < len(all) && all[last+1].inode == 0 && all[last+1].start == all[last].end {
		last++
	}
	return all[first].start, all[last].end
}

// isStatic reports whether p is in a constant of the program or a global variable of Go's.
// The mappings alone cannot tell: they hold C's variables too, and the kernel joins the
// last of them to any anonymous memory behind it, such as malloc's heap.
func isStatic(all []mapping, p *byte) bool {
	addr := uintptr(unsafe.Pointer(p))
	if from, to := programImage(all); addr < from || addr >= to {
		return false
	}
	m := all[slices.IndexFunc(all, func(m mapping) bool { return m.end > addr })]
	return m.rights[1] != 'w' || isGoVariable(p)
}

// isGoVariable reports whether p, which is outside Go's heap, is in a global variable of
// Go's. AddCleanup does nothing for one of those, and panics for any other address.
func isGoVariable(p *byte) (is bool) {
	defer func() { is = recover() == nil }()
	runtime.AddCleanup(p, func(int) {}, 0)
	return
}

func inspectMappings(mem []byte) (writable bool, err error) {
	all, err := readMappings()
	if err != nil {
		return false, err
	}
	start, size := addressOf(mem), uintptr(len(mem))
	if isStatic(all, &mem[0]) {
		return false, goMemory("in a global variable or a constant")
	}
	writable = true
	var checked uintptr // bytes from the start of mem
	for _, m := range all {
		if m.end <= start+checked {
			continue
		}
		if m.start > start+checked || m.rights[0] != 'r' {
			break
		}
		writable = writable && m.rights[1] == 'w'
		checked = min(m.end-start, size)
		var last [1]byte
		if m.inode != 0 && Guard(func() { copySlices(last[:], mem[checked-1:]) }) != nil {
			return false, fabric.Failure(syscall.EFAULT, "the memory goes beyond the end of its file")
		}
		if checked == size {
			return writable, nil
		}
	}
	return false, fabric.Failure(syscall.EFAULT, fmt.Sprintf("the memory is not mapped for reading at offset %d of %d", checked, size))
}

// copySlices is a copy that the compiler cannot leave out.
//
//go:noinline
func copySlices(dst, src []byte) { copy(dst, src) }

// Reserve returns size addresses behind which there is no memory. [Unmap] gives them back.
func Reserve(size int) ([]byte, error) {
	start, err := unix.MmapPtr(-1, 0, nil, uintptr(size), unix.PROT_NONE, anonymous|unix.MAP_NORESERVE)
	if err != nil {
		return nil, os.NewSyscallError("mmap", err)
	}
	return unsafe.Slice((*byte)(start), size), nil
}
