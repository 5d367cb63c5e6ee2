package rdmanet

import (
	"fmt"
	"syscall"

	"github.com/rdmanet/rdmanet/internal/engine/onesided"
	"github.com/rdmanet/rdmanet/internal/transport/fabric"
)

// A Region is memory that can be exported to peers, and that transfers can use
// without a copy. It lies outside Go's heap, so it must not hold Go pointers.
// The garbage collector does not close it.
type Region struct{ r *onesided.Region }

// NewRegion returns a region of size zeroed bytes. It locks no memory until it
// is exported or used in a transfer.
func NewRegion(size int) (*Region, error) { return wrapRegion(onesided.NewRegion(size)) }

func wrapRegion(r *onesided.Region, err error) (*Region, error) {
	if err != nil {
		return nil, err
	}
	return &Region{r}, nil
}

var errNoRegion = fabric.Failure(syscall.EINVAL, "the region is nil, or is not from NewRegion, RegionOf or RegionOfDMABuf")

// isMissing reports whether r is nil or the zero Region.
func (r *Region) isMissing() bool { return r == nil || r.r == nil }

// Bytes returns the region's memory, or nil for a DMA-BUF. That from [NewRegion] is
// aligned for sync/atomic.
func (r *Region) Bytes() []byte {
	if r.isMissing() {
		return nil
	}
	return r.r.Bytes()
}

// Close revokes the region's grants, and fails the transfers and the calls of
// WriteRegion that use it. A connection whose transfer in place does not stop within
// a second is aborted.
//
// A region from [NewRegion] then gives back its pages. Its addresses stay mapped and
// are never used again, so a slice from Bytes can do no harm, but what it holds means
// nothing. Close waits for peers and their connections for two seconds at most.
//
// Any other region leaves its memory alone, and Close returns only when no device
// can reach that any more.
func (r *Region) Close() error {
	if r.isMissing() {
		return errNoRegion
	}
	return r.r.Close()
}

// Access is a set of rights to exported memory.
type Access uint8

// The rights.
const (
	RemoteRead   = Access(fabric.RemoteRead)   // ReadAt
	RemoteWrite  = Access(fabric.RemoteWrite)  // WriteAt
	RemoteAtomic = Access(fabric.RemoteAtomic) // FetchAdd and CompareAndSwap
)

// A Grant is the right of one connection's peer to reach a region.
type Grant struct {
	conn   *Conn
	export *onesided.Export
}

// Export lets the peer of c, and nobody else, reach r with the given rights
// until the grant or the region is closed, or the connection has ended. It takes
// a round trip, and fails if the peer has not answered in ten seconds. While the
// grant lasts, the garbage collector does not close c.
//
// On "rdma", each grant counts in full against the limit on locked memory. A
// connection holds up to 1024 grants. Unless both ends set Config.RemoteMemory,
// the error matches [errors.ErrUnsupported]. RemoteAtomic needs a region that starts
// at a multiple of 8.
func (c *Conn) Export(r *Region, access Access) (*Grant, error) {
	if r.isMissing() {
		return nil, c.wrap("export", errNoRegion)
	}
	if access == 0 || access&^(RemoteRead|RemoteWrite|RemoteAtomic) != 0 {
		return nil, c.wrap("export", fabric.Failure(syscall.EINVAL, fmt.Sprintf("access %#x", uint8(access))))
	}
	memory, err := c.s.Memory()
	if err != nil {
		return nil, c.wrap("export", err)
	}
	x, err := memory.Export(r.r, fabric.Access(access))
	if err != nil {
		return nil, c.wrap("export", err)
	}
	x.KeepAlive(c)
	return &Grant{c, x}, nil
}

// Token returns the bytes that the peer passes to [Conn.Import]. They may travel
// any way, and mean nothing on another connection.
func (g *Grant) Token() []byte {
	token := g.export.Token()
	return token[:]
}

// Close revokes the grant: once it returns, the peer reaches nothing through it.
// It first gives the peer up to a second to finish the chunks in flight; a peer
// that is still at it then loses the connection.
func (g *Grant) Close() error { return g.conn.wrap("revoke", g.export.Close()) }
