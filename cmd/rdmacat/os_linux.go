package main

import (
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/rdmanet/rdmanet/rdmanet"
)

// pollPeerEOF is the event of a socket whose other end has sent EOF.
const pollPeerEOF = unix.POLLRDHUP

// sendQueueLength returns how many bytes the TCP socket c has taken that its peer
// has not acknowledged. For any other file it returns 0.
func sendQueueLength(c syscall.Conn) (length int) {
	err := control(c, func(fd int) error {
		_, err := unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO)
		if err == nil {
			length, err = unix.IoctlGetInt(fd, unix.SIOCOUTQ)
		}
		return err
	})
	if err != nil {
		return 0
	}
	return length
}

// unixPeerState says whether the other end of the Unix socket c has closed. Linux
// reports that as a hang-up, and as an error too if that end left bytes unread. EOF
// alone is no hang-up, unless both ends have sent it.
func unixPeerState(c syscall.Conn) rdmanet.PeerState {
	switch ready, err := poll(c, 0, 0); {
	case err != nil || ready&unix.POLLERR != 0:
		return rdmanet.PeerFailed
	case ready&unix.POLLHUP != 0:
		return rdmanet.PeerClosed
	}
	return rdmanet.PeerOpen
}
