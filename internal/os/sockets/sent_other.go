//go:build !linux

package sockets

import "syscall"

// AwaitSent returns at once, since only Linux tells when TCP has transmitted.
func AwaitSent(syscall.Conn) {}
