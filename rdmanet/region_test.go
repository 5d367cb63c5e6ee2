package rdmanet_test

import (
	"io"
	"runtime"
	"syscall"
	"testing"

	"github.com/rdmanet/rdmanet/rdmanet"
)

// exportAndForget exports region on a new connection, and keeps neither the owner's
// end nor the grant.
func exportAndForget(t *testing.T, tr transport, region *rdmanet.Region) (user *rdmanet.Conn) {
	cfg := rdmanet.Config{RemoteMemory: true}
	ln := tr.listen(t, rdmanet.ListenConfig{Config: cfg})
	user = dial(t, rdmanet.Dialer{Config: cfg}, tr.network, ln.Addr().String()).(*rdmanet.Conn)
	owner, err := ln.Accept()
	must(t, err)
	grant, err := owner.(*rdmanet.Conn).Export(region, rdmanet.RemoteRead)
	must(t, err)
	write(t, owner, grant.Token())
	return user
}

func TestExportKeepsItsConnection(t *testing.T) {
	onOurs(t, func(t *testing.T, tr transport) {
		region := newRegion(t, 4096)
		copy(region.Bytes(), pattern(4096))
		user := exportAndForget(t, tr, region)
		remote := importNext(t, user)
		collect()
		expect(t, io.NewSectionReader(remote, 0, 4096), pattern(4096))

		must(t, region.Close()) // and then nothing keeps it
		runtime.GC()
		expectEOF(t, user)
	})
}

func TestMissingRegionIsRefused(t *testing.T) {
	s := soft.share(t, newRegion(t, 100), allRights)
	for _, region := range []*rdmanet.Region{nil, {}} {
		wantOpError(t, writeRegion(s.owner, region, 0, 0), "write", syscall.EINVAL)
		_, err := s.owner.Export(region, rdmanet.RemoteRead)
		wantOpError(t, err, "export", syscall.EINVAL)
		var b rdmanet.Batch
		b.ReadInto(s.remote, 0, region, 0, 1)
		wantOpError(t, b.Wait(testContext(t)), "batch", syscall.EINVAL)
		b.WriteFrom(s.remote, 0, region, 0, 1)
		wantOpError(t, b.Wait(testContext(t)), "batch", syscall.EINVAL)
		wantErr(t, region.Close(), syscall.EINVAL)
		if mem := region.Bytes(); mem != nil {
			t.Errorf("Bytes returned %d bytes", len(mem))
		}
	}
	exchange(t, s.owner, s.user)
}
