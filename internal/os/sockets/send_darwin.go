package sockets

import "golang.org/x/sys/unix"

// Send writes the pieces to a socket with one system call. Only Linux can mark the end of a record.
func Send(fd int, pieces [][]byte, _ bool) (int, error) { return unix.Writev(fd, pieces) }

// A SendWatch finds out, on Linux, when TCP has transmitted all that was written to a socket.
type SendWatch struct{}

// AllSent reports true, since it cannot tell.
func (*SendWatch) AllSent(int) bool { return true }
