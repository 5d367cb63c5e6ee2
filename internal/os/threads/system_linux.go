package threads

import (
	"errors"
	"syscall"

	"golang.org/x/sys/unix"
)

// canStart reports whether the system allows one more thread. Go cannot try that without
// aborting, but Linux counts a process against the same limits. This one ends before it runs
// any program, since it cannot enter its folder.
func canStart() bool {
	_, err := syscall.ForkExec("", nil, &syscall.ProcAttr{Dir: "/dev/null"})
	return !errors.Is(err, syscall.EAGAIN)
}

// mostDescriptors is the size of the table that growDescriptorTable makes, which takes 512 KiB.
const mostDescriptors = 1 << 16

// growDescriptorTable makes room for many descriptors. Linux takes milliseconds to double the
// table, and meanwhile every call that opens one sleeps. The table never shrinks.
func growDescriptorTable() {
	var limit unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_NOFILE, &limit) != nil {
		return
	}
	if fd, err := unix.FcntlInt(uintptr(unix.Stderr), unix.F_DUPFD_CLOEXEC, int(min(limit.Cur, mostDescriptors))-1); err == nil {
		unix.Close(fd)
	}
}
