package rdmanet_test

import (
	"errors"
	"io"
	"os"
	"syscall"
	"testing"

	"github.com/rdmanet/rdmanet/internal/os/ibverbs"
	"github.com/rdmanet/rdmanet/rdmanet"
)

// A memfd stands in for the DMA-BUF, which only the model NIC accepts.

func dmaBufRegion(t *testing.T, f *os.File, offset int64, size int) *rdmanet.Region {
	t.Helper()
	r, err := rdmanet.RegionOfDMABuf(int(f.Fd()), offset, size)
	if ibverbs.LoadDMABuf() != nil {
		wantText(t, err, errors.ErrUnsupported, "libibverbs")
		t.Skip("the rest of this test needs cgo and libibverbs")
	}
	must(t, err)
	t.Cleanup(func() { _ = r.Close() })
	return r
}

func TestRegionOfDMABufChecksItsArguments(t *testing.T) {
	file := memfd(t, pattern(100))
	if mem := dmaBufRegion(t, file, 99, 1).Bytes(); mem != nil {
		t.Errorf("Bytes returned %d bytes", len(mem))
	}
	for _, r := range [][2]int{{-1, 1}, {0, 0}, {0, -1}, {0, 101}, {100, 1}} {
		_, err := rdmanet.RegionOfDMABuf(int(file.Fd()), int64(r[0]), r[1])
		wantErr(t, err, syscall.EINVAL)
	}
	_, err := rdmanet.RegionOfDMABuf(-1, 0, 1)
	wantErr(t, err, syscall.EBADF)
	for _, name := range []string{"/", os.DevNull} {
		other, err := os.Open(name)
		must(t, err)
		_, err = rdmanet.RegionOfDMABuf(int(other.Fd()), 0, 1)
		must(t, other.Close())
		wantText(t, err, syscall.EINVAL, "not a DMA-BUF")
	}
}

// copiesOf counts the descriptors of f's file.
func copiesOf(t *testing.T, f *os.File) (n int) {
	want, err := f.Stat()
	must(t, err)
	all, err := os.ReadDir("/proc/self/fd")
	must(t, err)
	for _, entry := range all {
		if info, err := os.Stat("/proc/self/fd/" + entry.Name()); err == nil && os.SameFile(info, want) {
			n++
		}
	}
	return n
}

func TestDMABufRegionOwnsADuplicate(t *testing.T) {
	file := memfd(t, pattern(100))
	region := dmaBufRegion(t, file, 0, 100)
	open := copiesOf(t, file)
	must(t, region.Close())
	if left := copiesOf(t, file); open != 2 || left != 1 {
		t.Errorf("the file had %d descriptors, and %d after Close", open, left)
	}
}

func TestDMABufWorksOrSaysWhatIsMissing(t *testing.T) {
	onOurs(t, func(t *testing.T, tr transport) {
		const offset, size = 5000, 200_000
		want := pattern(offset + size)
		file := memfd(t, want)
		region := dmaBufRegion(t, file, offset, size)
		s := tr.share(t, newRegion(t, size), allRights)

		if !onModel() || os.Getenv("MODELNIC_CARD") == "erdma" {
			missing := map[string]string{"soft": "soft", "sim": "simulator", rdma.network: "the driver of " + rdmanet.InfoOf(s.owner).Device}[tr.network]
			_, exportErr := s.owner.Export(region, rdmanet.RemoteRead)
			for _, err := range []error{
				exportErr, writeRegion(s.owner, region, 0, 1),
				inPlace(t, func(b *rdmanet.Batch) { b.ReadInto(s.remote, 0, region, 0, 1) }),
				inPlace(t, func(b *rdmanet.Batch) { b.WriteFrom(s.remote, 0, region, 0, 1) }),
			} {
				if tr != rdma || !errors.Is(err, syscall.EINVAL) { // as a capable card says of a memfd
					wantText(t, err, errors.ErrUnsupported, missing)
				}
			}
			exchange(t, s.owner, s.user)
			return
		}

		// The short ones would go inline, which is a fault, since the CPU has no mapping.
		for _, n := range []int{1, size - 7} {
			c, peer := tr.conns(t)
			if tr.copiesRegions() {
				wantText(t, writeRegion(c, region, 7, n), errors.ErrUnsupported, "two buffers in one send: the provider mana gets that wrong")
				exchange(t, c, peer)
			} else {
				expectFromRegion(t, c, peer, region, 7, want[offset+7:][:n])
			}
			must(t, inPlace(t, func(b *rdmanet.Batch) { b.WriteFrom(s.remote, 0, region, 7, n) }))
			expect(t, io.NewSectionReader(s.remote, 0, size), want[offset+7:][:n])
		}
		must(t, inPlace(t, func(b *rdmanet.Batch) { b.ReadInto(s.remote, 0, region, 9001, 70_000) }))
		copy(want[offset+9001:], want[offset+7:][:70_000])
		expect(t, contents(file), want)

		s.region = region
		s.export(t, allRights)
		_, err := s.remote.WriteAt([]byte("from afar"), size-9)
		must(t, err)
		copy(want[offset+size-9:], "from afar")
		expect(t, io.NewSectionReader(s.remote, 0, size), want[offset:])
		expect(t, contents(file), want)
	})
}
