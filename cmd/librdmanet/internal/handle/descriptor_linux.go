package handle

import (
	"os"

	"golang.org/x/sys/unix"

	"github.com/rdmanet/rdmanet/internal/engine"
)

// A descriptor is one end of a socket pair, which the library makes readable by sending
// it a byte, and unwritable by filling its send buffer. An eventfd would be cheaper, but
// it is always either readable or writable.
type descriptor struct {
	theirs, ours int
	ready        [engine.Directions]bool
}

// fillSize is about the size of the smallest send buffer.
const fillSize = 4096

func newDescriptor() (*descriptor, error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, os.NewSyscallError("socketpair", err)
	}
	d := &descriptor{theirs: fds[0], ours: fds[1]}
	d.ready[engine.Writing] = true
	// The kernel raises the size to its minimum.
	if err := unix.SetsockoptInt(d.theirs, unix.SOL_SOCKET, unix.SO_SNDBUF, 1); err != nil {
		d.close()
		return nil, os.NewSyscallError("setsockopt", err)
	}
	// Linux refuses sendfile and splice to a descriptor with O_APPEND. Their bytes would not reach
	// the peer, and callers such as Python's asyncio take the refusal as a cue to write instead.
	if _, err := unix.FcntlInt(uintptr(d.theirs), unix.F_SETFL, unix.O_NONBLOCK|unix.O_APPEND); err != nil {
		d.close()
		return nil, os.NewSyscallError("fcntl", err)
	}
	return d, nil
}

func (d *descriptor) number() int { return d.theirs }

var filler [fillSize]byte

// set never waits, even if the program has cleared O_NONBLOCK. Its calls fail only when
// a buffer is full or empty, which is their aim.
func (d *descriptor) set(dir engine.Direction, ready bool) {
	if d.ready[dir] == ready {
		return
	}
	switch d.ready[dir] = ready; {
	case dir == engine.Reading && ready:
		send(d.ours, filler[:1])
	case dir == engine.Reading:
		var signal [1]byte
		receive(d.theirs, signal[:])
	case ready:
		var sink [2 * fillSize]byte
		for more := true; more; {
			more = receive(d.ours, sink[:])
		}
	default:
		for more := true; more; {
			more = send(d.theirs, filler[:])
		}
	}
}

// send and receive report whether they moved all of p.
func send(fd int, p []byte) bool {
	n, _ := unix.SendmsgN(fd, p, nil, nil, unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL)
	return n == len(p)
}

func receive(fd int, p []byte) bool {
	n, _, _ := unix.Recvfrom(fd, p, unix.MSG_DONTWAIT)
	return n == len(p)
}

// close closes our end first, which wakes a thread that waits for theirs in poll.
func (d *descriptor) close() {
	_ = unix.Close(d.ours)
	_ = unix.Close(d.theirs)
}
