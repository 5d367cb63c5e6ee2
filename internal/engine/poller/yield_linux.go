package poller

import "golang.org/x/sys/unix"

// schedYield lets the kernel run another thread on this core, if one is waiting for it.
// The call is raw, since Go would otherwise hand the processor to a thread that it wakes.
func schedYield() { unix.RawSyscallNoError(unix.SYS_SCHED_YIELD, 0, 0, 0) }
