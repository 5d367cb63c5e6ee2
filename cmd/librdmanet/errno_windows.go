package main

// #include <errno.h>
import "C"

import (
	"cmp"
	"syscall"
)

// On Windows, package syscall invents numbers for POSIX's errors, and the C runtime has others.
var cErrnos = map[syscall.Errno]C.int{
	syscall.EACCES:        C.EACCES,
	syscall.EADDRINUSE:    C.EADDRINUSE,
	syscall.EADDRNOTAVAIL: C.EADDRNOTAVAIL,
	syscall.EAFNOSUPPORT:  C.EAFNOSUPPORT,
	syscall.EAGAIN:        C.EAGAIN,
	syscall.EBADF:         C.EBADF,
	syscall.EBUSY:         C.EBUSY,
	syscall.ECONNABORTED:  C.ECONNABORTED,
	syscall.ECONNREFUSED:  C.ECONNREFUSED,
	syscall.ECONNRESET:    C.ECONNRESET,
	syscall.EHOSTUNREACH:  C.EHOSTUNREACH,
	syscall.EINVAL:        C.EINVAL,
	syscall.EMFILE:        C.EMFILE,
	syscall.EMSGSIZE:      C.EMSGSIZE,
	syscall.ENETDOWN:      C.ENETDOWN,
	syscall.ENETUNREACH:   C.ENETUNREACH,
	syscall.ENODEV:        C.ENODEV,
	syscall.ENOMEM:        C.ENOMEM,
	syscall.ENOTCONN:      C.ENOTCONN,
	syscall.ENOTSUP:       C.ENOTSUP,
	syscall.ENXIO:         C.ENXIO,
	syscall.EPIPE:         C.EPIPE,
	syscall.EPROTO:        C.EPROTO,
	syscall.ERANGE:        C.ERANGE,
	syscall.ETIMEDOUT:     C.ETIMEDOUT,
}

func cErrno(errno syscall.Errno) C.int { return cmp.Or(cErrnos[errno], C.EIO) }
