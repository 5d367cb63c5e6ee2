package rdmanet_test

import (
	"context"
	"os"
	"regexp"
	"strconv"
	"testing"
	"time"

	"github.com/rdmanet/rdmanet/rdmanet"
)

func TestClosedRegionsLeaveNoPageTables(t *testing.T) {
	tablesKiB := func() int {
		kib, err := strconv.Atoi(regexp.MustCompile(`VmPTE:\s+(\d+)`).FindStringSubmatch(readFile(t, "/proc/self/status"))[1])
		must(t, err)
		return kib
	}
	for _, size := range []int{300_001, 1 << 20, 4 << 20} {
		count, before := scaled(500, 20_000), tablesKiB()
		var stale [][]byte
		for range count {
			region, err := rdmanet.NewRegion(size)
			must(t, err)
			region.Bytes()[0] = 1
			stale = append(stale, region.Bytes())
			must(t, region.Close())
		}
		// A table of 4 KiB maps 2 MiB, and each region has touched one.
		if grown, kept := tablesKiB()-before, count*min(size, 2<<20)/(512<<10); grown > kept/2 {
			t.Errorf("regions of %d bytes left %d KiB of page tables, of %d that they used", size, grown, kept)
		}
		live := newRegion(t, size).Bytes()
		for _, mem := range stale[count-20:] {
			mem[0], mem[size-1] = 2, 2
		}
		if live[0] != 0 || live[size-1] != 0 {
			t.Error("a stale slice reached a new region")
		}
	}
}

// On soft, a stopped owner answers nothing.
func TestRemoteCallsToAStoppedOwnerAreBounded(t *testing.T) {
	ln := soft.listen(t, rdmanet.ListenConfig{Config: peerConfig})
	owner := soft.spawn(t, ln, "export", 1<<20)
	c := accept(t, ln).(*rdmanet.Conn)
	remote, local := importNext(t, c), newRegion(t, 1<<20)
	stop(t, owner)

	must(t, remote.SetDeadline(time.Now().Add(20*time.Millisecond)))
	_, err := remote.ReadAt(make([]byte, 1<<20), 0)
	wantOpError(t, err, "read", os.ErrDeadlineExceeded)
	must(t, remote.SetDeadline(time.Time{}))

	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	var b rdmanet.Batch
	b.ReadInto(remote, 0, local, 0, 1<<20)
	wantErr(t, start(t, func() error { return b.Wait(ctx) })(), context.DeadlineExceeded)
	must(t, start(t, local.Close)())
}
