package rdmanet

import (
	"github.com/rdmanet/rdmanet/internal/engine/onesided"
	"github.com/rdmanet/rdmanet/internal/os/ibverbs"
)

// RegionOf returns a region of memory that the program already has, such as a
// mapped file or a buffer from C. The caller keeps it mapped until the region's
// Close has returned. It locks nothing until it is exported or used in a transfer.
//
// Go's own memory, and an empty slice, fail with EINVAL. Memory that is not all
// mapped, or goes beyond the end of its file, fails with EFAULT. If any of it is
// mapped read-only, so is the region: to export it for writes or atomics, or to read
// into it, fails with EACCES.
//
// The kernel does not pin a shared mapping of a file on disk for writing, nor a file
// on a DAX file system at all. The call that needs it pinned then says so.
//
// If a mapped file shrinks, a device goes on using the pages that it has pinned.
// Any other use of the region's lost part fails with EFAULT. Only to touch it through
// the slice, as Write would, kills the process.
func RegionOf(mem []byte) (*Region, error) { return wrapRegion(onesided.RegionOf(mem)) }

// RegionOfDMABuf returns a region of size bytes at offset in a DMA-BUF, which is how
// Linux shares the memory of a GPU. It duplicates fd, so the caller may close its own
// at once. The CPU never touches the memory, and Bytes returns nil. The region is for
// [Conn.Export], [Conn.WriteRegion], [Batch.ReadInto] and [Batch.WriteFrom].
//
// If libibverbs cannot register a DMA-BUF, the error matches [errors.ErrUnsupported].
// So does that of those calls, on a network or a device that cannot.
//
// This has been run on a model of a card, and never with a GPU.
func RegionOfDMABuf(fd int, offset int64, size int) (*Region, error) {
	if err := ibverbs.LoadDMABuf(); err != nil {
		return nil, err
	}
	return wrapRegion(onesided.RegionOfDMABuf(fd, offset, size))
}

// WriteRegion is Write for the n bytes at off in r, which the device sends from where
// they are. It needs no Config.RemoteMemory, and the peer reads them like any others.
// Whatever it returns, the memory may then be changed again. That takes a round trip,
// so Write is faster for short pieces. It copies if either end is "soft", or if the
// device takes only one buffer in a send.
//
// The first call locks all of r, for every connection of the device, until r is closed
// or the device has no connection left. A connection with Config.RemoteMemory locks it
// again for itself. If the locking fails, nothing is written.
//
// A deadline or a Close, of c or of r, stops it from sending more, and it returns once
// the device has sent what it had been given. If the link is down, so that nothing leaves
// for a second, it gives up that link to make the device let go of the memory. Unless
// recovery is off, the connection goes on over another.
func (c *Conn) WriteRegion(r *Region, off, n int) (int, error) {
	if r.isMissing() {
		return 0, c.wrap("write", errNoRegion)
	}
	written, err := c.s.WriteRegion(r.r, off, n)
	return written, c.wrap("write", err)
}
