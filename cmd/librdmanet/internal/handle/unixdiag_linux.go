package handle

import (
	"encoding/binary"
	"math"

	"golang.org/x/sys/unix"
)

// This file asks the kernel about a Unix socket that this process does not have. See sock_diag(7).

const (
	unixDiagPeer    = 2
	unixDiagMeminfo = 5
	showPeer        = 0x04
	showMeminfo     = 0x20
	unixDiagMsgSize = 16
)

type unixDiagRequest struct {
	Header              unix.NlMsghdr
	Family              uint8
	_                   [3]byte
	States, Inode, Show uint32
	Cookie              [2]uint32
}

// peerIsWritable reports whether poll is known to find the peer of the Unix socket fd writable.
func peerIsWritable(fd int) bool {
	var stat unix.Stat_t
	var peer [1]uint32
	var memory [unix.SK_MEMINFO_SNDBUF + 1]uint32
	return unix.Fstat(fd, &stat) == nil &&
		askUnixDiag(uint32(stat.Ino), showPeer, unixDiagPeer, peer[:]) &&
		askUnixDiag(peer[0], showMeminfo, unixDiagMeminfo, memory[:]) &&
		memory[unix.SK_MEMINFO_WMEM_ALLOC] < memory[unix.SK_MEMINFO_SNDBUF]/4
}

// askUnixDiag fills result from an attribute of the socket with that inode, and reports whether it could.
func askUnixDiag(inode, show uint32, attribute uint16, result []uint32) bool {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.NETLINK_SOCK_DIAG)
	if err != nil {
		return false
	}
	defer unix.Close(fd)
	request := unixDiagRequest{Family: unix.AF_UNIX, Inode: inode, Show: show, Cookie: [2]uint32{math.MaxUint32, math.MaxUint32}}
	request.Header = unix.NlMsghdr{Len: uint32(binary.Size(request)), Type: unix.SOCK_DIAG_BY_FAMILY, Flags: unix.NLM_F_REQUEST}
	order, buf := binary.NativeEndian, make([]byte, 512)
	n, _ := binary.Encode(buf, order, request) // it has a fixed size, and fits
	if !send(fd, buf[:n]) {
		return false
	}

	// The kernel has answered by now, and the one attribute that was asked for comes first.
	const first = unix.SizeofNlMsghdr + unixDiagMsgSize
	n, err = unix.Read(fd, buf)
	if err != nil || n < first+unix.SizeofNlAttr || order.Uint16(buf[4:]) != unix.SOCK_DIAG_BY_FAMILY || order.Uint16(buf[first+2:]) != attribute {
		return false
	}
	_, err = binary.Decode(buf[first+unix.SizeofNlAttr:n], order, result)
	return err == nil
}
