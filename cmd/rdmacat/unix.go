package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"time"
)

// This file makes the Unix sockets of --forward, and looks after their files.

// maxSocketPath is what the system's address of a socket holds, without the final NUL.
const maxSocketPath = len(syscall.RawSockaddrUnix{}.Path) - 1

// cutUnixScheme returns the path in unix://PATH, or in unix:/PATH as nginx and gRPC
// write it. With no slash after the colon, unix is the name of a host.
func cutUnixScheme(s string) (path string, ok bool) {
	scheme, rest, _ := strings.Cut(s, ":")
	if !strings.EqualFold(scheme, "unix") || !strings.HasPrefix(rest, "/") {
		return "", false
	}
	return strings.TrimPrefix(rest, "//"), true
}

func unixAddress(path string) (address, error) {
	switch {
	case path == "":
		return address{}, errors.New("missing path after unix://")
	case strings.HasPrefix(path, "~/"):
		return address{}, fmt.Errorf("the shell does not expand the ~ in unix://%s; write $HOME", path)
	case len(path) > maxSocketPath:
		return address{}, fmt.Errorf("the path %s has %d bytes, and a Unix socket's may have %d", path, len(path), maxSocketPath)
	}
	return address{network: "unix", hostport: path}, nil
}

// isAbstract reports whether path is one of Linux's socket names that have no file.
func isAbstract(path string) bool { return runtime.GOOS == "linux" && strings.HasPrefix(path, "@") }

// A unixConn is a Unix socket with the methods of a conn.
type unixConn struct {
	*net.UnixConn
	name string // for messages, since a client's socket has no address as a rule
}

// SetLinger does nothing: closing a Unix socket neither drops bytes nor resets it.
func (*unixConn) SetLinger(int) error { return nil }

// dialUnix connects to path within the timeout, unless that is 0. It waits while the
// listener's backlog is full, as TCP does; Linux fails such a dial with EAGAIN.
func dialUnix(ctx context.Context, path string, timeout time.Duration) (net.Conn, error) {
	if timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, timeout)
		defer cancel()
	}
	var c net.Conn
	var err error
	if !await(ctx, func() bool {
		c, err = new(net.Dialer).DialContext(ctx, "unix", path)
		return !errors.Is(err, syscall.EAGAIN)
	}) {
		return nil, fmt.Errorf("dial unix %s: the listener's backlog is full: %w", path, ctx.Err())
	}
	if err != nil {
		return nil, err
	}
	return &unixConn{c.(*net.UnixConn), "unix://" + path}, nil
}

// A unixListener removes its socket's file when it is closed, unless another file
// has taken that one's place.
type unixListener struct {
	*net.UnixListener
	path    string
	file    fs.FileInfo // nil for an abstract socket
	removal sync.Once
}

// listenUnix listens at path. It replaces a socket that a dead process has left there.
func listenUnix(path string) (net.Listener, error) {
	if !isAbstract(path) {
		if err := removeStaleSocket(path); err != nil {
			return nil, fmt.Errorf("listen unix %s: %w", path, err)
		}
	}
	socket, err := net.ListenUnix("unix", &net.UnixAddr{Name: path})
	if err != nil {
		return nil, err
	}
	socket.SetUnlinkOnClose(false) // package net would remove whatever is at the path by then
	l := &unixListener{UnixListener: socket, path: path}
	if !isAbstract(path) {
		if l.file, err = os.Lstat(path); err != nil {
			socket.Close()
			return nil, fmt.Errorf("listen unix %s: %w", path, err)
		}
	}
	return l, nil
}

func (l *unixListener) Accept() (net.Conn, error) {
	c, err := l.AcceptUnix()
	if err != nil {
		return nil, err
	}
	return &unixConn{c, "a client of unix://" + l.path}, nil
}

// Close removes the file first. While the socket is open, no other rdmacat takes
// the file for stale, and no new file can get its inode number.
func (l *unixListener) Close() (err error) {
	l.removal.Do(func() {
		if l.file != nil {
			err = removeIfSame(l.path, l.file)
		}
	})
	return errors.Join(err, l.UnixListener.Close())
}

// removeStaleSocket removes the file at path if it is a socket that no process has
// open. Any other file there is an error.
func removeStaleSocket(path string) error {
	file, err := os.Lstat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return err
	case file.Mode().Type() != fs.ModeSocket:
		return errors.New("a file that is not a socket is in the way")
	}
	// A live stream socket turns a datagram socket away with EPROTOTYPE, even before
	// it listens. So its owner sees no connection, and only a stale file says "refused".
	probe, err := net.Dial("unixgram", path)
	switch {
	case err == nil:
		probe.Close()
		return syscall.EADDRINUSE
	case errors.Is(err, syscall.EPROTOTYPE):
		return syscall.EADDRINUSE
	case errors.Is(err, syscall.ECONNREFUSED):
		return removeIfSame(path, file)
	}
	return fmt.Errorf("cannot tell whether the socket there is in use; remove it if it is not: %w", err)
}

// removeIfSame removes path if it still leads to file.
func removeIfSame(path string, file fs.FileInfo) error {
	now, err := os.Lstat(path)
	if err == nil && os.SameFile(now, file) {
		err = os.Remove(path)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
