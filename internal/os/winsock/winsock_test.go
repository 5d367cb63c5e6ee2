package winsock

import (
	"errors"
	"io"
	"net"
	"os"
	"syscall"
	"testing"
)

const wsaConnRefused syscall.Errno = 10061

func TestPortableMatchesBothNumbers(t *testing.T) {
	original := os.NewSyscallError("connectex", wsaConnRefused)
	err := Portable(original)
	if !errors.Is(err, syscall.ECONNREFUSED) || !errors.Is(err, wsaConnRefused) || errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("%#v does not match exactly the two numbers of a refusal", err)
	}
	var errno syscall.Errno
	if !errors.As(err, &errno) || errno != wsaConnRefused || err.Error() != original.Error() {
		t.Errorf("got %q with the number %d, want %q with Winsock's", err, errno, original)
	}
}

func TestPortableLeavesOtherErrors(t *testing.T) {
	for _, err := range []error{nil, io.EOF, os.NewSyscallError("connect", syscall.ECONNREFUSED), os.NewSyscallError("read", io.EOF)} {
		if got := Portable(err); got != err { //nolint:errorlint // it must be the very same
			t.Errorf("%#v became %#v", err, got)
		}
	}
}

func TestIs(t *testing.T) {
	for _, errno := range []syscall.Errno{wsaConnRefused, syscall.ECONNREFUSED} {
		err := &net.OpError{Op: "dial", Err: os.NewSyscallError("connect", errno)}
		if !Is(err, syscall.ECONNREFUSED) || Is(err, syscall.ECONNRESET) {
			t.Errorf("the number %d is not taken for exactly a refusal", errno)
		}
	}
	if Is(nil, syscall.ECONNREFUSED) || !Is(io.EOF, io.EOF) {
		t.Error("Is differs from errors.Is on errors without a number")
	}
}
