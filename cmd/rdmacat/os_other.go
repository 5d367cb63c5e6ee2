//go:build unix && !linux

package main

import (
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/rdmanet/rdmanet/rdmanet"
)

// These systems have no common event for a half-closed socket, and no common way
// to ask how much a socket still has to send.

const pollPeerEOF = unix.POLLHUP

func sendQueueLength(syscall.Conn) int { return 0 }

func unixPeerState(syscall.Conn) rdmanet.PeerState { return rdmanet.PeerOpen }
