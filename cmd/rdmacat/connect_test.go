package main

import (
	"errors"
	"net"
	"os"
	"syscall"
	"testing"
	"testing/synctest"
)

// A failingListener returns its errors one by one.
type failingListener struct {
	net.Listener
	errors []syscall.Errno
}

func (l *failingListener) Accept() (net.Conn, error) {
	err := os.NewSyscallError("accept", l.errors[0])
	l.errors = l.errors[1:]
	return nil, &net.OpError{Op: "accept", Err: err}
}

func TestAcceptOutlastsShortages(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		failing := &failingListener{errors: []syscall.Errno{syscall.EMFILE, syscall.ENFILE, syscall.ENOMEM, syscall.ENOBUFS, syscall.EINVAL}}
		l := listener{failing, new(options)}
		if _, err := l.accept(t.Context()); !errors.Is(err, syscall.EINVAL) {
			t.Errorf("got %v, want the first error that is no shortage", err)
		}
	})
}
