package nethook

import (
	"io"
	"net/netip"
	"sync"

	"go.uber.org/zap"
)

// Some connection pools, such as those of go-redis and go-sql-driver/mysql, check an idle
// connection with a raw read, and drop it if that fails. Over RDMA it always fails, so
// they would dial for every request. This file notices that: the program closes a
// connection that it has dialled, and has not read from it since a raw read failed.

const (
	maxDrops         = 3    // at one address, after which the hooks warn and auto uses TCP
	maxDropAddresses = 4096 // that are remembered; with one more, the counts start again
)

// dropCounts counts the dropped connections to each address.
type dropCounts struct {
	mu     sync.Mutex // guards counts
	counts map[netip.AddrPort]int
}

// add counts one, and reports whether that was the one that reached maxDrops.
func (d *dropCounts) add(remote netip.AddrPort) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.counts == nil || d.counts[remote] == 0 && len(d.counts) == maxDropAddresses {
		d.counts = map[netip.AddrPort]int{}
	}
	d.counts[remote]++
	return d.counts[remote] == maxDrops
}

func (d *dropCounts) tooMany(remote netip.AddrPort) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.counts[remote] >= maxDrops
}

// noteDrop records that the program has dropped a connection to remote.
func (h *Hooks) noteDrop(remote netip.AddrPort) {
	if !h.drops.add(remote) {
		return
	}
	outcome := "it will dial far more often than on TCP; leave the address out of only="
	if h.network == networkAuto {
		outcome = "later dials to this address use TCP"
	}
	h.logger.Warn("the program drops connections after a raw read, which RDMA cannot do, so "+outcome, zap.Stringer("address", remote))
}

// NoteRawRead records that a raw read of c has failed.
func (c *Conn) NoteRawRead() { c.rawReadFailed.Store(true) }

// noteRead records that the program can do without raw reads.
func (c *Conn) noteRead() {
	if c.rawReadFailed.Load() { // cheaper than a store in every Read
		c.rawReadFailed.Store(false)
	}
}

// Read reads from the stream.
func (c *Conn) Read(p []byte) (int, error) {
	c.noteRead()
	return c.Stream.Read(p)
}

// CopyTo copies the stream to w.
func (c *Conn) CopyTo(w io.Writer) (n int64, readErr, writeErr error) {
	c.noteRead()
	return c.Stream.CopyTo(w)
}
