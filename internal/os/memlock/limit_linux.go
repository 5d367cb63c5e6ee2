package memlock

import (
	"fmt"
	"math"

	"golang.org/x/sys/unix"
)

// Limit returns how many bytes this process may pin. If limited is false there
// is no limit, or the process is exempt from it, and bytes is 0.
func Limit() (bytes int64, limited bool) {
	var limit unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_MEMLOCK, &limit) != nil || limit.Cur > math.MaxInt64 || !bindsRoot.Load() && Privileged() {
		return 0, false
	}
	return int64(limit.Cur), true
}

// UseSIW notes that this process uses a SoftiWARP device. Before Linux 6.8 that driver
// checks the limit itself, and exempts nobody.
func UseSIW() {
	var system unix.Utsname
	if unix.Uname(&system) == nil && siwExemptsNobody(unix.ByteSliceToString(system.Release[:])) {
		bindsRoot.Store(true)
	}
}

func siwExemptsNobody(release string) bool {
	var major, minor int
	_, err := fmt.Sscanf(release, "%d.%d", &major, &minor)
	return err == nil && (major < 6 || major == 6 && minor < 8)
}

// Privileged reports whether this process has CAP_IPC_LOCK, with which most drivers let
// it exceed the limit. As in the kernel, a capability held only in a container's own
// user namespace does not count.
func Privileged() bool {
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	var sets [2]unix.CapUserData
	if unix.Capget(&header, &sets[0]) != nil || sets[0].Effective&(1<<unix.CAP_IPC_LOCK) == 0 {
		return false
	}
	const initialUserNamespace = 0xEFFFFFFD // the kernel's PROC_USER_INIT_INO
	var namespace unix.Stat_t
	// A kernel without user namespaces has no such file.
	return unix.Stat("/proc/self/ns/user", &namespace) != nil || namespace.Ino == initialUserNamespace
}
