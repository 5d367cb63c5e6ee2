package main

import (
	"errors"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/windows"

	"github.com/rdmanet/rdmanet/rdmanet"
)

// Windows has no job control.
func inBackground(*os.File) bool { return false }

func terminalReader(f stdFile) func([]byte) (int, error) { return f.Read }

// Reading NUL gives EOF, so it needs no special case. Nor could os.SameFile find it: on
// Windows that takes any two pipes or devices for the same file.
func stdinIsNull() bool { return false }

// The standard files of Windows always block, and package os sees no socket among them.
func awaitReadable(*os.File) error { return errors.ErrUnsupported }
func awaitWritable(*os.File) error { return errors.ErrUnsupported }
func shutdownWrite(*os.File) error { return errors.ErrUnsupported }
func hungUp(*os.File) bool         { return false }

// Winsock reports a reset to every later call, so an EOF needs no second look.
func disconnected(syscall.Conn) bool { return false }

// Winsock does not say how much it still has to send.
func sendQueueLength(syscall.Conn) int { return 0 }

// Winsock shows that the other end has closed only to a read or a write.
func unixPeerState(syscall.Conn) rdmanet.PeerState { return rdmanet.PeerOpen }

// cpuTime returns the user and system time of this process so far.
func cpuTime() (time.Duration, error) {
	var created, exited, kernel, user windows.Filetime
	err := windows.GetProcessTimes(windows.CurrentProcess(), &created, &exited, &kernel, &user)
	length := func(t windows.Filetime) time.Duration {
		return (time.Duration(t.HighDateTime)<<32 | time.Duration(t.LowDateTime)) * 100
	}
	return length(kernel) + length(user), err
}
