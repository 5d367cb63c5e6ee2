package main

import (
	"syscall"

	"golang.org/x/sys/unix"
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
