package rdmanet_test

import (
	"io"
	"runtime"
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
