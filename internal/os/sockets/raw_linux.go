package sockets

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// Disconnect resets the connection of a TCP socket, which keeps its options and can connect again.
func Disconnect(fd int) {
	to := unix.RawSockaddr{Family: unix.AF_UNSPEC}
	_, _, _ = unix.Syscall(unix.SYS_CONNECT, uintptr(fd), uintptr(unsafe.Pointer(&to)), unsafe.Sizeof(to))
	_, _ = unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_ERROR) // which forgets the reset
}

// OptionMemory returns how many bytes the kernel keeps for a socket's keys, filters and extension
// headers. Some of these cannot be read back in any other way.
func OptionMemory(fd int) int {
	var info [unix.SK_MEMINFO_VARS]uint32
	size := uint32(unsafe.Sizeof(info))
	_, _, _ = unix.Syscall6(unix.SYS_GETSOCKOPT, uintptr(fd), unix.SOL_SOCKET, unix.SO_MEMINFO,
		uintptr(unsafe.Pointer(&info)), uintptr(unsafe.Pointer(&size)), 0) // info stays zero after an error
	return int(info[unix.SK_MEMINFO_OPTMEM])
}
