package rdmanet_test

import (
	"bytes"
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/rdmanet/rdmanet/rdmanet"
)

const readWrite = unix.PROT_READ | unix.PROT_WRITE

// memfd returns a file in memory that holds data.
func memfd(t testing.TB, data []byte) *os.File {
	fd, err := unix.MemfdCreate("test", unix.MFD_CLOEXEC)
	must(t, err)
	f := os.NewFile(uintptr(fd), "memfd")
	t.Cleanup(func() { _ = f.Close() })
	_, err = f.Write(data)
	must(t, err)
	return f
}

func contents(f *os.File) io.Reader { return io.NewSectionReader(f, 0, 1<<40) }

// mapShared maps size bytes of f, or zeroes if f is nil, until the test ends.
func mapShared(t testing.TB, f *os.File, size, rights int) []byte {
	fd, flags := -1, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS
	if f != nil {
		fd, flags = int(f.Fd()), unix.MAP_SHARED
	}
	mem, err := unix.Mmap(fd, 0, size, rights, flags)
	must(t, err)
	t.Cleanup(func() { must(t, unix.Munmap(mem)) })
	return mem
}

func regionOf(t testing.TB, mem []byte) *rdmanet.Region {
	t.Helper()
	r, err := rdmanet.RegionOf(mem)
	must(t, err)
	t.Cleanup(func() { _ = r.Close() })
	return r
}

func wantText(t testing.TB, err, want error, text string) {
	t.Helper()
	if wantErr(t, err, want); !strings.Contains(err.Error(), text) {
		t.Fatalf("%q lacks %q", err, text)
	}
}

// linuxAtLeast reports whether the kernel has that version of Linux 6, or a later one.
func linuxAtLeast(t testing.TB, minor int) bool {
	version := strings.FieldsFunc(readFile(t, "/proc/sys/kernel/osrelease"), func(r rune) bool { return r < '0' || r > '9' })
	major, _ := strconv.Atoi(version[0])
	actual, _ := strconv.Atoi(version[1])
	return major > 6 || major == 6 && actual >= minor
}

func onModel() bool {
	_, err := os.Readlink(modelEventScript)
	return err == nil && rdmaAddr != ""
}

func inPlace(t testing.TB, add func(*rdmanet.Batch)) error {
	var b rdmanet.Batch
	add(&b)
	return b.Wait(testContext(t))
}

var (
	zeroedGlobal [1 << 20]byte
	filledGlobal = [100]byte{1}
	mixedGlobal  struct {
		_     *int
		bytes [100]byte
	}
)

func TestRegionOfRefusesGoMemory(t *testing.T) {
	var local [64]byte
	const constant = "a constant"
	for name, mem := range map[string][]byte{
		"tiny": make([]byte, 1), "large": make([]byte, 1<<20)[999_999:], "local": local[:],
		"zeroed": zeroedGlobal[:], "end of zeroed": zeroedGlobal[1<<20-1:], "filled": filledGlobal[:], "mixed": mixedGlobal.bytes[:],
		"constant": unsafe.Slice(unsafe.StringData(constant), len(constant)),
	} {
		t.Run(name, func(t *testing.T) {
			_, err := rdmanet.RegionOf(mem)
			wantText(t, err, syscall.EINVAL, "Go's own")
		})
	}
}

func TestRegionOfChecksTheWholeRange(t *testing.T) {
	page := os.Getpagesize()
	mem := mapShared(t, nil, 5*page, readWrite)
	for _, empty := range [][]byte{nil, mem[:0]} {
		_, err := rdmanet.RegionOf(empty)
		wantText(t, err, syscall.EINVAL, "empty")
	}
	must(t, unix.Mprotect(mem[2*page:][:page], unix.PROT_NONE))
	_, err := rdmanet.RegionOf(mem[1:])
	wantText(t, err, syscall.EFAULT, "at offset "+strconv.Itoa(2*page-1))
	regionOf(t, mem[:2*page])

	// Nothing can be mapped at the lowest addresses, so no other thread fills this hole.
	_, err = rdmanet.RegionOf(unsafe.Slice((*byte)(unsafe.Add(nil, page)), 10))
	wantText(t, err, syscall.EFAULT, "not mapped")

	short := mapShared(t, memfd(t, pattern(page)), 3*page, unix.PROT_READ)
	_, err = rdmanet.RegionOf(short)
	wantText(t, err, syscall.EFAULT, "end of its file")
	regionOf(t, short[:page])

	self, err := os.Open("/proc/self/exe")
	must(t, err)
	defer self.Close()
	regionOf(t, mapShared(t, self, page, unix.PROT_READ))
}

func TestWritableMappingIsSharedAndLeftAlone(t *testing.T) {
	onOurs(t, func(t *testing.T, tr transport) {
		const size = 300_000
		file := memfd(t, pattern(size))
		mem, want := mapShared(t, file, size, readWrite), pattern(size)
		region := regionOf(t, mem)
		s := tr.share(t, region, allRights)
		_, err := s.remote.WriteAt(want[:200_000], 1000)
		must(t, err)
		copy(want[1000:], want[:200_000])
		if tr.hasAtomics(t) {
			_, err = s.remote.FetchAdd(testContext(t), 0, 1)
			must(t, err)
			want[0]++
		}
		expectFromRegion(t, s.owner, s.user, region, 0, want)

		other := memfd(t, make([]byte, size))
		into := regionOf(t, mapShared(t, other, size, readWrite))
		must(t, inPlace(t, func(b *rdmanet.Batch) { b.WriteFrom(s.remote, size-1, into, 0, 1) }))
		must(t, inPlace(t, func(b *rdmanet.Batch) { b.ReadInto(s.remote, 0, into, 0, size) }))
		want[size-1] = 0
		expect(t, contents(other), want)

		must(t, region.Close())
		_, err = s.remote.WriteAt([]byte{1}, 0)
		wantErr(t, err, syscall.EACCES)
		mem[5]++ // which must still reach the file
		want[5]++
		expect(t, contents(file), want)
	})
}

func TestReadOnlyMappingIsOnlyRead(t *testing.T) {
	onOurs(t, func(t *testing.T, tr transport) {
		const size = 300_000
		region := regionOf(t, mapShared(t, memfd(t, pattern(size)), size, unix.PROT_READ))
		s := tr.share(t, newRegion(t, size), allRights)
		for _, rights := range []rdmanet.Access{rdmanet.RemoteWrite, rdmanet.RemoteAtomic, allRights} {
			_, err := s.owner.Export(region, rights)
			wantText(t, err, syscall.EACCES, "read-only")
		}
		wantText(t, inPlace(t, func(b *rdmanet.Batch) { b.ReadInto(s.remote, 0, region, 0, 1) }), syscall.EACCES, "read-only")
		if tr == rdma && !onModel() && !linuxAtLeast(t, 2) {
			wantText(t, writeRegion(s.owner, region, 0, 1), syscall.EFAULT, "older than 6.2")
			return
		}
		expectFromRegion(t, s.owner, s.user, region, 0, pattern(size))
		must(t, inPlace(t, func(b *rdmanet.Batch) { b.WriteFrom(s.remote, 0, region, 0, size) }))
		expect(t, io.NewSectionReader(s.remote, 0, size), pattern(size))
		s.region = region
		s.export(t, rdmanet.RemoteRead)
		expect(t, io.NewSectionReader(s.remote, 0, size), pattern(size))
	})
}

func TestUnalignedMemoryHasAllButAtomics(t *testing.T) {
	onOurs(t, func(t *testing.T, tr transport) {
		mem, want := mapShared(t, nil, 20_000, readWrite), make([]byte, 20_000)
		region := regionOf(t, mem[4093:][:10_001])
		s := tr.share(t, region, rdmanet.RemoteRead|rdmanet.RemoteWrite)
		_, err := s.remote.WriteAt(pattern(10_001), 0)
		must(t, err)
		expectFromRegion(t, s.owner, s.user, region, 0, pattern(10_001))
		copy(want[4093:], pattern(10_001))
		expect(t, bytes.NewReader(mem), want)
		_, err = s.owner.Export(region, rdmanet.RemoteAtomic)
		wantText(t, err, syscall.EINVAL, "multiple of 8")
	})
}

// A guest's TMPDIR is in memory, so there this shows only that tmpfs is pinned.
func TestFileOnDiskIsNotPinnedForWriting(t *testing.T) {
	betweenProcesses(t, func(t *testing.T, tr transport) {
		name := filepath.Join(t.TempDir(), "file")
		must(t, os.WriteFile(name, pattern(10_000), 0o600))
		file, err := os.OpenFile(name, os.O_RDWR, 0)
		must(t, err)
		defer file.Close()
		var fs unix.Statfs_t
		must(t, unix.Fstatfs(int(file.Fd()), &fs))
		region := regionOf(t, mapShared(t, file, 10_000, readWrite))

		s := tr.share(t, region, rdmanet.RemoteRead)
		_, err = s.owner.Export(region, rdmanet.RemoteWrite)
		if tr == rdma && fs.Type != unix.TMPFS_MAGIC && linuxAtLeast(t, 5) {
			wantText(t, err, syscall.EFAULT, "a file on disk")
		} else if !onModel() { // whose io_uring refuses more on older kernels
			must(t, err)
		}
		expect(t, io.NewSectionReader(s.remote, 0, 10_000), pattern(10_000))
		expectFromRegion(t, s.owner, s.user, region, 0, pattern(10_000))
	})
}

func TestShrunkFileKillsNothing(t *testing.T) {
	const size = 200_000
	// Each use of the lost part returns its error. The connection is new each time.
	uses := map[string]func(t *testing.T, s, other *share) error{
		"WriteRegion": func(_ *testing.T, s, _ *share) error { return writeRegion(s.owner, s.region, 0, size) },
		"short read": func(_ *testing.T, s, _ *share) error {
			_, err := s.remote.ReadAt(make([]byte, 8), size-8)
			return err
		},
		"long read": func(_ *testing.T, s, _ *share) error {
			_, err := s.remote.ReadAt(make([]byte, size), 0)
			return err
		},
		"write": func(_ *testing.T, s, _ *share) error {
			_, err := s.remote.WriteAt(make([]byte, size), 0)
			return err
		},
		"atomic": func(t *testing.T, s, _ *share) error {
			_, err := s.remote.FetchAdd(testContext(t), size-8, 1)
			return err
		},
		"WriteFrom": func(t *testing.T, s, other *share) error {
			return inPlace(t, func(b *rdmanet.Batch) { b.WriteFrom(other.remote, 0, s.region, size-8, 8) })
		},
		"ReadInto": func(t *testing.T, s, other *share) error {
			return inPlace(t, func(b *rdmanet.Batch) { b.ReadInto(other.remote, 0, s.region, 0, size) })
		},
	}
	betweenProcesses(t, func(t *testing.T, tr transport) {
		for name, use := range uses {
			if name == "atomic" && !tr.hasAtomics(t) {
				continue
			}
			t.Run(name, func(t *testing.T) {
				file := memfd(t, pattern(size))
				region := regionOf(t, mapShared(t, file, size, readWrite))
				s, other := tr.share(t, region, allRights), tr.share(t, newRegion(t, size), allRights)
				expectFromRegion(t, s.owner, s.user, region, 0, pattern(10))
				must(t, file.Truncate(int64(os.Getpagesize())))
				err := use(t, s, other)
				switch local := name == "WriteRegion" || name == "WriteFrom" || name == "ReadInto"; {
				case tr == rdma && !onModel() && name != "WriteFrom" && name != "ReadInto": // pinned before
					must(t, err)
				case local:
					wantErr(t, err, syscall.EFAULT)
				case tr == soft:
					wantErr(t, err, syscall.ECONNRESET)
					wantText(t, startRead(t, s.owner)(), syscall.EFAULT, "shrunk")
				case !errors.Is(err, syscall.EFAULT): // the model has lost the pages
					wantErr(t, err, syscall.ECONNABORTED)
				}
				if name == "WriteRegion" && tr == soft { // what could be sent has been, and the stream goes on
					expect(t, s.user, pattern(int(s.owner.Stats().BytesWritten-s.user.Stats().BytesRead)))
					exchange(t, s.owner, s.user)
				}
				must(t, region.Close())
			})
		}
	})
}

func TestMemoryMayBeUnmappedOnceItsRegionIsClosed(t *testing.T) {
	onOurs(t, func(t *testing.T, tr transport) {
		const size = 1 << 20
		mem := mapShared(t, memfd(t, pattern(size)), size, readWrite)
		region := regionOf(t, mem)
		s := tr.share(t, region, rdmanet.RemoteRead)
		other := tr.share(t, newRegion(t, size), allRights)
		again := func(f func() error) (wait func() error) {
			must(t, f())
			return start(t, func() (err error) {
				for err == nil {
					err = f()
				}
				return err
			})
		}
		drained := start(t, func() error { _, err := io.Copy(io.Discard, s.user); return err })
		written := again(func() error { return writeRegion(s.owner, region, 0, size) })
		read := again(func() error { _, err := s.remote.ReadAt(make([]byte, size), 0); return err })
		copied := again(func() error {
			return inPlace(t, func(b *rdmanet.Batch) { b.WriteFrom(other.remote, 0, region, 0, size) })
		})
		must(t, region.Close())
		must(t, unix.Mprotect(mem, unix.PROT_NONE))
		wantErr(t, written(), net.ErrClosed)
		wantErr(t, copied(), net.ErrClosed)
		wantErr(t, read(), syscall.EACCES)
		exchange(t, other.owner, other.user)
		must(t, s.owner.Close())
		must(t, drained())
	})
}

func TestRegionIsPinnedOnceForAllConnections(t *testing.T) {
	betweenProcesses(t, func(t *testing.T, tr transport) {
		const size = 1 << 20
		region, want := patternRegion(t, size), int64(0)
		if tr == rdma && !tr.copiesRegions() {
			want = size
		}
		var conns [4][2]*rdmanet.Conn
		for i := range conns {
			conns[i][0], conns[i][1] = tr.conns(t)
		}
		// The pools of earlier tests may shrink meanwhile, so each check has one side. A pool may
		// also register a block in the background, so the checks are to the nearest half region.
		before := rdmanet.ReadMetrics().PinnedBytes
		for _, pair := range conns {
			expectFromRegion(t, pair[0], pair[1], region, 0, pattern(100))
		}
		during := rdmanet.ReadMetrics().PinnedBytes
		must(t, region.Close())
		if grown, freed := during-before, during-rdmanet.ReadMetrics().PinnedBytes; grown >= want+size/2 || freed <= want-size/2 {
			t.Errorf("a region of %d bytes pinned %d, and its Close freed %d", size, grown, freed)
		}
	})
}

func TestWriteRegionToAStoppedPeerMeetsItsDeadline(t *testing.T) {
	betweenProcesses(t, func(t *testing.T, tr transport) {
		const size = 2 << 20
		ln := tr.listen(t, rdmanet.ListenConfig{})
		peer := tr.spawn(t, ln, "echo", 0)
		c, region := accept(t, ln).(*rdmanet.Conn), patternRegion(t, size)
		expectFromRegion(t, c, c, region, 0, pattern(size)) // which makes the rings grow
		time.Sleep(100 * time.Millisecond)                  // the model cannot stop a process in the middle of a send
		stop(t, peer)
		must(t, c.SetWriteDeadline(time.Now().Add(100*time.Millisecond)))
		var want []byte
		var err error
		for err == nil {
			var n int
			n, err = c.WriteRegion(region, 0, size)
			want = append(want, pattern(n)...)
		}
		wantOpError(t, err, "write", os.ErrDeadlineExceeded)
		clear(region.Bytes())
		must(t, peer.Process.Signal(syscall.SIGCONT))
		must(t, c.CloseWrite())
		expect(t, c, want)
	})
}

func TestCardFaultEndsWriteRegion(t *testing.T) {
	onEachCardFault(t, func(t *testing.T, i int) {
		ln := rdma.listen(t, rdmanet.ListenConfig{Config: quickToFail})
		rdma.spawn(t, ln, "echo", 0)
		c, region := accept(t, ln).(*rdmanet.Conn), patternRegion(t, 1000)
		expectFromRegion(t, c, c, region, 0, pattern(1000))
		must(t, raiseCardEvent(cardFaults[i].event, strconv.Itoa(os.Getpid())))
		written := start(t, func() error {
			err := writeRegion(c, region, 0, 1000)
			for err == nil && rdma.copiesRegions() { // a copy is not waited for, so a later call fails
				err = writeRegion(c, region, 0, 1000)
			}
			return err
		})
		wantOpError(t, written(), "write", cardFaults[i].causes()...)
		if err := region.Close(); cardFaults[i].event != "remove" { // whose deregistration may report EIO
			must(t, err)
		}
	})
}
