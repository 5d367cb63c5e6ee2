package iwarp

import (
	"cmp"
	"errors"
	"net"
	"os"
	"unsafe"

	"golang.org/x/sys/windows"
)

// fionbio is Winsock's FIONBIO, which package windows lacks.
const fionbio = 0x8004667e

// newSendFunc puts conn's socket in non-blocking mode. That does not affect package
// net, whose calls are all overlapped.
func newSendFunc(conn *net.TCPConn) (sendFunc, error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return nil, err
	}
	var socket windows.Handle // valid until the stagedSocket is closed
	var ioctlErr error
	err = raw.Control(func(fd uintptr) {
		socket = windows.Handle(fd)
		on, returned := uint32(1), uint32(0)
		ioctlErr = windows.WSAIoctl(socket, fionbio, (*byte)(unsafe.Pointer(&on)), uint32(unsafe.Sizeof(on)), nil, 0, &returned, nil, 0)
	})
	if err = cmp.Or(err, os.NewSyscallError("wsaioctl", ioctlErr)); err != nil {
		return nil, err
	}

	var buffers []windows.WSABuf
	var sent uint32
	return func(pieces [][]byte) (int, error) {
		buffers = buffers[:0]
		for _, p := range pieces {
			buffers = append(buffers, windows.WSABuf{Len: uint32(len(p)), Buf: unsafe.SliceData(p)})
		}
		defer clear(buffers) // the pieces are the caller's
		switch err := windows.WSASend(socket, unsafe.SliceData(buffers), uint32(len(buffers)), &sent, 0, nil, nil); {
		case err == nil:
			return int(sent), nil
		case errors.Is(err, windows.WSAEWOULDBLOCK):
			return 0, nil
		default:
			return 0, os.NewSyscallError("wsasend", err)
		}
	}, nil
}
