package handle

import (
	"encoding/binary"
	"math"

	"github.com/vishvananda/netlink/nl"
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
	body := unixDiagRequest{Family: unix.AF_UNIX, Inode: inode, Show: show, Cookie: [2]uint32{math.MaxUint32, math.MaxUint32}}
	encoded, _ := binary.Append(nil, binary.NativeEndian, body) // it has a fixed size
	request := nl.NewNetlinkRequest(unix.SOCK_DIAG_BY_FAMILY, 0)
	request.AddRawData(encoded)
	messages, err := request.Execute(unix.NETLINK_SOCK_DIAG, unix.SOCK_DIAG_BY_FAMILY)
	if err != nil || len(messages) != 1 || len(messages[0]) < unixDiagMsgSize {
		return false
	}
	attributes, _ := nl.ParseRouteAttrAsMap(messages[0][unixDiagMsgSize:]) // without the attribute, Decode fails
	_, err = binary.Decode(attributes[attribute].Value, binary.NativeEndian, result)
	return err == nil
}
