package sockets

import "golang.org/x/sys/unix"

// Send writes the pieces to a socket with one system call. Only Linux can mark the end of a record.
func Send(fd int, pieces [][]byte, _ bool) (int, error) { return unix.Writev(fd, pieces) }
