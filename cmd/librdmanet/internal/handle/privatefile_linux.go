package handle

import (
	"cmp"
	"errors"
	"os"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// A privateFile is a non-blocking socket that goroutines wait for, and that a fork of the
// process must not keep open. Its methods are safe for concurrent use.
type privateFile struct {
	file    *os.File
	raw     syscall.RawConn
	note    func(fd int, private bool) // as Table.OnPrivateDescriptor
	closing sync.Once
}

// newPrivateFile owns fd.
func newPrivateFile(fd int, note func(int, bool)) *privateFile {
	note(fd, true)
	file := os.NewFile(uintptr(fd), "socket")
	raw, _ := file.SyscallConn() // fails only for a nil file
	return &privateFile{file: file, raw: raw, note: note}
}

// control calls use, unless the socket is closed.
func (f *privateFile) control(use func(fd int)) {
	_ = f.raw.Control(func(fd uintptr) { use(int(fd)) })
}

// awaitRead calls done at once and after each event, until it reports true. A zero deadline is none.
func (f *privateFile) awaitRead(deadline time.Time, done func() bool) error {
	if err := f.file.SetReadDeadline(deadline); err != nil {
		return err
	}
	return f.raw.Read(func(uintptr) bool { return done() })
}

// write sends all of p, and raises no SIGPIPE.
func (f *privateFile) write(p []byte) (err error) {
	closed := f.raw.Write(func(fd uintptr) bool {
		for err = nil; len(p) > 0 && err == nil; {
			var n int
			n, err = writeSocket(fd, p)
			p = p[max(n, 0):]
		}
		return !errors.Is(err, unix.EAGAIN)
	})
	return cmp.Or(closed, err)
}

// close waits for the calls that use the socket.
func (f *privateFile) close() {
	f.closing.Do(func() {
		f.control(func(fd int) { f.note(fd, false) })
		_ = f.file.Close()
	})
}
