package sockets

import "syscall"

// AwaitSent waits until TCP has transmitted all that was written to conn, or that has failed or
// passed its write deadline. The end of a process can lose the bytes that wait in the kernel.
func AwaitSent(conn syscall.Conn) {
	if raw, err := conn.SyscallConn(); err == nil {
		var watch SendWatch
		_ = raw.Write(func(fd uintptr) bool { return watch.AllSent(int(fd)) }) // the next read or write reports a failure
	}
}
