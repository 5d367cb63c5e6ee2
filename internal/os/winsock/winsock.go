// Package winsock translates the error numbers of Windows' sockets.
//
// On Windows, syscall.ECONNREFUSED and its kin are numbers that Go has made up, and
// no socket returns them. Winsock's own numbers start at 10000. No other system uses
// those, so there this package changes nothing.
package winsock

import (
	"errors"
	"os"
	"syscall"
)

// meanings gives, for one of Winsock's numbers, the error that Linux has in that case.
var meanings = map[syscall.Errno]syscall.Errno{
	10013: syscall.EACCES,
	10024: syscall.EMFILE,
	10042: syscall.ENOPROTOOPT,
	10047: syscall.EAFNOSUPPORT,
	10048: syscall.EADDRINUSE,
	10049: syscall.EADDRNOTAVAIL,
	10050: syscall.ENETDOWN,
	10051: syscall.ENETUNREACH,
	10052: syscall.ETIMEDOUT, // WSAENETRESET: keepalive has had no answer
	10053: syscall.ECONNABORTED,
	10054: syscall.ECONNRESET,
	10055: syscall.ENOBUFS,
	10057: syscall.ENOTCONN,
	10058: syscall.EPIPE, // WSAESHUTDOWN: a write after CloseWrite
	10060: syscall.ETIMEDOUT,
	10061: syscall.ECONNREFUSED,
	10064: syscall.EHOSTDOWN,
	10065: syscall.EHOSTUNREACH,
}

// Errno returns package syscall's error for one of Winsock's, and any other unchanged.
func Errno(errno syscall.Errno) syscall.Errno {
	if meaning, ok := meanings[errno]; ok {
		return meaning
	}
	return errno
}

// Is is errors.Is for an error of package net: it also reports whether err holds
// Winsock's number for target.
func Is(err, target error) bool {
	var errno syscall.Errno
	return errors.Is(err, target) || errors.As(err, &errno) && errors.Is(Errno(errno), target)
}

// Portable makes an *os.SyscallError of Winsock match package syscall's error too. Its
// text stays, and so does its match with Winsock's number. Other errors are unchanged.
func Portable(err error) error {
	call, ok := err.(*os.SyscallError) //nolint:errorlint // a wrapper around it would be lost
	if !ok {
		return err
	}
	errno, ok := call.Err.(syscall.Errno) //nolint:errorlint // likewise
	if !ok || Errno(errno) == errno {
		return err
	}
	return os.NewSyscallError(call.Syscall, translated{errno})
}

// A translated is an error number of Winsock that also matches its meaning.
type translated struct{ errno syscall.Errno }

func (t translated) Error() string   { return t.errno.Error() }
func (t translated) Unwrap() []error { return []error{t.errno, Errno(t.errno)} }
