//go:build unix

package main

import (
	"cmp"
	"errors"
	"io"
	"os"
	"os/signal"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// inBackground reports whether f is our terminal and belongs to another job now.
func inBackground(f *os.File) bool {
	foreground, err := foregroundJob(f)
	own, _ := unix.Getpgid(0)
	return err == nil && foreground != own
}

func foregroundJob(f *os.File) (int, error) { return unix.IoctlGetInt(int(f.Fd()), unix.TIOCGPGRP) }

// terminalReader returns a read function that, in a background job, waits to be
// in the foreground instead of having the whole process stopped.
func terminalReader(f stdFile) func([]byte) (int, error) {
	signal.Ignore(unix.SIGTTIN) // such a read then fails with EIO
	return func(b []byte) (int, error) {
		for {
			n, err := f.Read(b)
			if !errors.Is(err, unix.EIO) {
				return n, err
			}
			if _, gone := foregroundJob(f.file); gone != nil {
				return n, err
			}
			if hungUp(f.file) {
				return n, io.EOF // f is the master of a pseudo-terminal whose slave has been closed
			}
			time.Sleep(200 * time.Millisecond)
		}
	}
}

// stdinIsNull reports whether stdin is the null device, which nohup opens for
// writing only.
func stdinIsNull() bool {
	in, inErr := os.Stdin.Stat()
	null, nullErr := os.Stat("/dev/null")
	return inErr == nil && nullErr == nil && os.SameFile(in, null)
}

// control calls use with the descriptor of c. It fails if c has been closed.
func control(c syscall.Conn, use func(fd int) error) error {
	raw, err := c.SyscallConn()
	if err != nil {
		return err
	}
	var useErr error
	err = raw.Control(func(fd uintptr) { useErr = use(int(fd)) })
	return cmp.Or(err, useErr)
}

// poll waits up to that many milliseconds, or with -1 for ever, until f has one of
// the events, an error or a hang-up. It returns those that f has.
func poll(f syscall.Conn, events int16, milliseconds int) (ready int16, err error) {
	err = control(f, func(fd int) error {
		for fds := []unix.PollFd{{Fd: int32(fd), Events: events}}; ; {
			if _, err := unix.Poll(fds, milliseconds); !errors.Is(err, unix.EINTR) {
				ready = fds[0].Revents
				return os.NewSyscallError("poll", err)
			}
		}
	})
	return ready, err
}

func awaitReadable(f *os.File) error {
	_, err := poll(f, unix.POLLIN, -1)
	return err
}

func awaitWritable(f *os.File) error {
	_, err := poll(f, unix.POLLOUT, -1)
	return err
}

// hungUp reports whether f is closed, or its other end has closed or sent EOF.
// There may still be bytes to read.
func hungUp(f *os.File) bool {
	ready, err := poll(f, pollPeerEOF, 0)
	return err != nil || ready != 0
}

// shutdownWrite sends EOF on the socket f, unless its other end has gone.
func shutdownWrite(f *os.File) error {
	err := control(f, func(fd int) error { return unix.Shutdown(fd, unix.SHUT_WR) })
	if errors.Is(err, unix.ENOTCONN) {
		return nil
	}
	return os.NewSyscallError("shutdown", err)
}

// disconnected reports whether the kernel is done with the socket c, so that no Write can block.
func disconnected(c syscall.Conn) bool {
	return control(c, func(fd int) error {
		_, err := unix.Getpeername(fd)
		return err
	}) != nil
}

// cpuTime returns the user and system time of this process so far.
func cpuTime() (time.Duration, error) {
	var usage unix.Rusage
	err := unix.Getrusage(unix.RUSAGE_SELF, &usage)
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano()), err
}
