package handle

import (
	"cmp"
	"os"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/windows"

	"github.com/rdmanet/rdmanet/internal/engine"
)

const errSocketNotReady = windows.WSAEWOULDBLOCK

// These are from winsock2.h.
const (
	fionbio    = 0x8004667e
	pollRdNorm = 0x0100
	pollWrNorm = 0x0010
)

type wsaPollFD struct {
	fd              uintptr
	events, revents int16
}

var wsaPoll = windows.NewLazySystemDLL("ws2_32.dll").NewProc("WSAPoll")

// setNonBlocking affects this file's calls alone, since those of package net are overlapped.
func setNonBlocking(raw syscall.RawConn) error {
	var err error
	closed := raw.Control(func(fd uintptr) {
		var on, returned uint32 = 1, 0
		err = windows.WSAIoctl(windows.Handle(fd), fionbio, (*byte)(unsafe.Pointer(&on)), 4, nil, 0, &returned, nil, 0)
	})
	return cmp.Or(closed, os.NewSyscallError("wsaioctl", err))
}

func readSocket(fd uintptr, p []byte) (int, error) {
	var n, flags uint32
	err := windows.WSARecv(windows.Handle(fd), &windows.WSABuf{Len: uint32(len(p)), Buf: &p[0]}, 1, &n, &flags, nil, nil)
	return int(n), err
}

// maxSend limits what the kernel buffers. Windows takes a send whole if it has any room.
const maxSend = 256 << 10

func writeSocket(fd uintptr, p []byte) (int, error) {
	var n uint32
	err := windows.WSASend(windows.Handle(fd), &windows.WSABuf{Len: uint32(min(len(p), maxSend)), Buf: &p[0]}, 1, &n, 0, nil, nil)
	return int(n), err
}

func socketOption(fd uintptr, name int) (int, error) {
	return windows.GetsockoptInt(windows.Handle(fd), windows.SOL_SOCKET, name)
}

func pollSocket(fd uintptr, d engine.Direction) bool {
	request := wsaPollFD{fd: fd, events: pollRdNorm}
	if d == engine.Writing {
		request.events = pollWrNorm
	}
	n, _, _ := wsaPoll.Call(uintptr(unsafe.Pointer(&request)), 1, 0)
	return int32(n) != 0
}

// awaitSocket returns once the socket is ready or closed. A completion port cannot
// report that a socket has room, so a writer looks again after ever longer pauses.
func awaitSocket(raw syscall.RawConn, d engine.Direction) {
	if d == engine.Reading {
		_ = raw.Read(func(fd uintptr) bool { return pollSocket(fd, d) })
		return
	}
	const first, longest = 100 * time.Microsecond, 16 * time.Millisecond
	for pause := first; !socketReady(raw, d); pause = min(2*pause, longest) {
		time.Sleep(pause)
	}
}

var fromWindows = map[syscall.Errno]syscall.Errno{
	windows.WSAEACCES:                 syscall.EACCES,
	windows.WSAEADDRINUSE:             syscall.EADDRINUSE,
	windows.WSAEADDRNOTAVAIL:          syscall.EADDRNOTAVAIL,
	windows.WSAEAFNOSUPPORT:           syscall.EAFNOSUPPORT,
	windows.WSAECONNABORTED:           syscall.ECONNABORTED,
	windows.WSAECONNREFUSED:           syscall.ECONNREFUSED,
	windows.WSAECONNRESET:             syscall.ECONNRESET,
	windows.WSAEHOSTUNREACH:           syscall.EHOSTUNREACH,
	windows.WSAEINVAL:                 syscall.EINVAL,
	windows.WSAEMFILE:                 syscall.EMFILE,
	windows.WSAENETDOWN:               syscall.ENETDOWN,
	windows.WSAENETRESET:              syscall.ECONNRESET,
	windows.WSAENETUNREACH:            syscall.ENETUNREACH,
	windows.WSAENOBUFS:                syscall.ENOMEM,
	windows.WSAENOTCONN:               syscall.ENOTCONN,
	windows.WSAESHUTDOWN:              syscall.EPIPE,
	windows.WSAETIMEDOUT:              syscall.ETIMEDOUT,
	windows.ERROR_CONNECTION_ABORTED:  syscall.ECONNABORTED,
	windows.ERROR_CONNECTION_REFUSED:  syscall.ECONNREFUSED,
	windows.ERROR_HOST_UNREACHABLE:    syscall.EHOSTUNREACH,
	windows.ERROR_NETNAME_DELETED:     syscall.ECONNRESET,
	windows.ERROR_NETWORK_UNREACHABLE: syscall.ENETUNREACH,
	windows.ERROR_SEM_TIMEOUT:         syscall.ETIMEDOUT,
}

// portable returns errno as one of POSIX's, if it has a counterpart.
func portable(errno syscall.Errno) syscall.Errno { return cmp.Or(fromWindows[errno], errno) }
