package hca

import (
	"errors"
	"fmt"
	"os"
	"sync/atomic"
	"syscall"
	"unsafe"

	"github.com/rdmanet/rdmanet/buffer"
	"github.com/rdmanet/rdmanet/internal/os/ibverbs"
	"github.com/rdmanet/rdmanet/internal/os/memlock"
	"github.com/rdmanet/rdmanet/internal/transport/fabric"
)

// The bytes that the process has pinned: in all, and for slots.
var pinned, pinnedSlots atomic.Int64

// PinnedBytes returns how much memory is pinned for devices: what is registered,
// and the queues, whose size comes from [ibverbs.Driver].
func PinnedBytes() int64 { return pinned.Load() }

// A domain is a protection domain with its pools.
type domain struct {
	fabric.Domain

	pd           ibverbs.PD
	rings, slots *buffer.Pool

	probeTarget registeredByte // what peers' probes read, unless they may be empty
	probeBuffer registeredByte // what our probes fill, if the peer has a target
}

func newDomain(d *ibverbs.Device) (*domain, error) {
	pd, err := d.NewPD()
	if err != nil {
		return nil, err
	}
	dom := &domain{pd: pd}
	dom.rings = buffer.NewPool(fabric.RingSize, dom.registerSlab)
	dom.slots = buffer.NewPool(fabric.SlotSize, dom.registerSlots)
	return dom, nil
}

func (d *domain) close() {
	d.Close()
	d.rings.Close()
	d.slots.Close()
	d.probeTarget.close()
	d.probeBuffer.close()
	d.pd.Close()
}

func (d *domain) register(mem []byte, access fabric.Access) (fabric.Registration, error) {
	size := pageSpan(mem)
	r, err := d.pd.Register(mem, access)
	if err != nil {
		return r, explainMemlock(err, size)
	}
	pinned.Add(size)
	deregister := r.Close
	r.Close = func() error {
		pinned.Add(-size)
		return deregister()
	}
	return r, nil
}

func (d *domain) registerSlab(mem []byte) (key uint32, release func(), err error) {
	r, err := d.register(mem, 0)
	// Closing fails only for an unplugged NIC, whose pages the kernel has freed.
	return r.Key, func() { _ = r.Close() }, err
}

// registerSlots keeps all slots together within 3/8 of the limit on locked
// memory, so that busy connections leave room for new ones.
func (d *domain) registerSlots(mem []byte) (key uint32, release func(), err error) {
	size := pageSpan(mem)
	total := pinnedSlots.Add(size)
	if limit, limited := memlock.Limit(); limited && total > limit/8*3 {
		err = fmt.Errorf("%w: growing would take over 3/8 of the %s of locked memory allowed; %s",
			syscall.ENOMEM, memlock.Size(limit), memlock.Remedy)
	} else {
		key, release, err = d.registerSlab(mem)
	}
	if err != nil {
		pinnedSlots.Add(-size)
		return 0, nil, err
	}
	deregister := release
	return key, func() {
		deregister()
		pinnedSlots.Add(-size)
	}, nil
}

// explainMemlock blames the limit on locked memory for a failure that it can cause.
func explainMemlock(err error, need int64) error {
	// erdma's provider reports every failure to make a completion queue as EIO.
	limit, limited := memlock.Limit()
	overLimit := limited && pinned.Load()+need > limit
	if errors.Is(err, syscall.ENOMEM) || errors.Is(err, syscall.EPERM) || errors.Is(err, syscall.EIO) && overLimit {
		return memlock.Error(err, pinned.Load(), need)
	}
	return err
}

// pageSpan returns the size of the pages that mem touches, which is what the
// kernel charges.
func pageSpan(mem []byte) int64 {
	page := int64(os.Getpagesize())
	offset := int64(uintptr(unsafe.Pointer(&mem[0])) % uintptr(page))
	return (offset + int64(len(mem)) + page - 1) / page * page
}
