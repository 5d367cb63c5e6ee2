// Under the race detector, sync.Pool drops a quarter of what it is given, which then has to
// be allocated again.

//go:build !race

package rdmanet_test

import (
	"testing"
	"time"

	"github.com/rdmanet/rdmanet/rdmanet"
)

func TestDataPathDoesNotAllocate(t *testing.T) {
	a, b := instantPair(t, rdmanet.Config{RemoteMemory: true})
	s := &share{owner: a.(*rdmanet.Conn), user: b.(*rdmanet.Conn), region: newRegion(t, 1<<20)}
	s.export(t, allRights)
	ma, mb := rdmanet.NewMessageConn(a, 1<<20), rdmanet.NewMessageConn(b, 1<<20)
	buf, local := make([]byte, 100_000), newRegion(t, 1<<20)
	var batch rdmanet.Batch
	for name, op := range map[string]func() error{
		"small":    func() error { pass(t, a, b, buf[:64]); return nil },
		"large":    func() error { pass(t, a, b, buf); return nil },
		"deadline": func() error { return a.SetDeadline(time.Now().Add(patience)) },
		"message": func() error {
			if err := ma.WriteMessage(buf[:2000]); err != nil {
				return err
			}
			_, err := mb.ReadMessage(buf)
			return err
		},
		"batch": func() error {
			batch.Read(s.remote, buf[:192], 0)
			batch.FetchAdd(s.remote, 0, 1, nil)
			batch.WriteFrom(s.remote, 0, local, 0, 1<<20)
			return batch.Wait(t.Context())
		},
	} {
		if allocs := testing.AllocsPerRun(500, func() { must(t, op()) }); allocs > 0 {
			t.Errorf("%s: %v allocations", name, allocs)
		}
	}
}
