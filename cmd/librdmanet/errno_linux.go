package main

import "C"

import "syscall"

func cErrno(errno syscall.Errno) C.int { return C.int(errno) }
