package handle

import (
	"os"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// A finder looks among the process's descriptors for the program's end of a bridge. That is
// the only way to it once no handle holds it, as when libuv has accepted it.
type finder struct {
	mu       sync.Mutex     // guards the rest
	known    map[string]int // from the peer's address to a descriptor, as of the latest scan
	nextScan time.Time
}

// scanRest is how many times longer than a scan the pause after it is.
const scanRest = 20

// duplicate returns a duplicate of a socket whose peer has that address. The caller owns it.
// It may overlook one that is newer than the latest scan.
func (f *finder) duplicate(peer string) (int, bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	fd, known := f.known[peer]
	if (!known || peerName(fd) != peer) && time.Now().After(f.nextScan) {
		f.scan()
		fd, known = f.known[peer]
	}
	if !known || peerName(fd) != peer {
		return 0, false
	}
	fd, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
	if err == nil && peerName(fd) != peer { // the program has just given the number to another file
		_ = unix.Close(fd)
		return 0, false
	}
	return fd, err == nil
}

func (f *finder) scan() {
	start := time.Now()
	f.known = make(map[string]int)
	entries, _ := os.ReadDir("/proc/self/fd") // without it, nothing is found
	for _, entry := range entries {
		if fd, err := strconv.Atoi(entry.Name()); err == nil {
			f.known[peerName(fd)] = fd
		}
	}
	f.nextScan = time.Now().Add(scanRest * time.Since(start))
}

// peerName returns the address of a Unix socket's peer, or "".
func peerName(fd int) string {
	address, _ := unix.Getpeername(fd)
	if address, ok := address.(*unix.SockaddrUnix); ok {
		return address.Name
	}
	return ""
}
