package iwarp

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"unsafe"

	"github.com/rdmanet/rdmanet/buffer"
	"github.com/rdmanet/rdmanet/internal/transport/fabric"
)

const (
	// poolKey is the local key of memory that needs no registration.
	poolKey = 0

	// plainTag stands where a frame needs an STag that grants nothing: in empty
	// operations, since some devices refuse zero, and for the buffer of a read,
	// which only the answer to that read can reach.
	plainTag = 1

	// firstTag is the least STag of a region. Devices keep a key in the low byte
	// and reserve the index zero above it.
	firstTag = 0x100

	// regionBase is where the peer sees the first page of every region, which
	// keeps this process's addresses to itself.
	regionBase = 1 << 32
)

var (
	ringPool = buffer.NewPool(fabric.RingSize, registerNothing)
	slotPool = buffer.NewPool(fabric.SlotSize, registerNothing)
)

func registerNothing([]byte) (key uint32, release func(), err error) {
	return poolKey, func() {}, nil
}

// A scratch has room for the largest frame. An endpoint borrows one for each
// direction, and keeps it only while it holds unfinished bytes.
type scratch [68 << 10]byte

var scratches = sync.Pool{New: func() any { return new(scratch) }}

// A region is registered memory. The endpoint's lock guards closed, and is held
// whenever mem is touched.
type region struct {
	mem    []byte
	addr   uint64
	access fabric.Access
	closed bool
}

// gone reports whether r's memory is out of reach. A nil r stands for memory
// that needs no registration.
func (r *region) gone() bool { return r != nil && r.closed }

// Pools implements [fabric.Endpoint]. No peer can name a pool's memory, so all
// endpoints share them.
func (e *endpoint) Pools() (rings, slots fabric.Pool) { return ringPool, slotPool }

// Probe implements [fabric.Endpoint].
func (e *endpoint) Probe(target fabric.ProbeTarget) (fabric.Send, error) {
	probe := fabric.Send{Op: fabric.OpRead, Signaled: true, Key: poolKey, RemoteKey: target.Key, Addr: target.Addr}
	if target.Key != 0 {
		probe.Buf = make([]byte, 1)
	}
	return probe, nil
}

// Register implements [fabric.Endpoint].
func (e *endpoint) Register(mem []byte, access fabric.Access) (fabric.Registration, error) {
	if !e.opts.OwnDomain {
		return fabric.Registration{}, fabric.Failure(syscall.EINVAL, "the endpoint has no domain of its own")
	}
	if len(mem) == 0 {
		return fabric.Registration{}, fabric.Failure(syscall.EINVAL, "no memory to register")
	}
	inPage := uintptr(unsafe.Pointer(&mem[0])) % uintptr(os.Getpagesize())
	r := &region{mem: mem, addr: regionBase + uint64(inPage), access: access}

	e.mu.Lock()
	defer e.mu.Unlock()
	var stag uint32
	for stag < firstTag || e.regions[stag] != nil {
		var b [4]byte
		rand.Read(b[:])
		stag = be.Uint32(b[:])
	}
	if e.regions == nil {
		e.regions = map[uint32]*region{}
	}
	e.regions[stag] = r
	return fabric.Registration{Key: stag, RemoteKey: stag, Addr: r.addr, Close: func() error {
		e.mu.Lock()
		defer e.mu.Unlock()
		e.guarded(e.tx.batch.detach)
		delete(e.regions, stag)
		r.closed = true
		return nil
	}}, nil
}

var errNoDMABuf = fmt.Errorf("%w: a DMA-BUF needs an RDMA device, and the network soft has none", errors.ErrUnsupported)

// RegisterDMABuf implements [fabric.Endpoint].
func (e *endpoint) RegisterDMABuf(fabric.DMABuf, fabric.Access) (fabric.Registration, error) {
	return fabric.Registration{}, errNoDMABuf
}

// Domain implements [fabric.Endpoint]. A send here can wait for as long as the peer's
// process is stopped, so it must not hold the application's memory as a Tail.
func (e *endpoint) Domain() *fabric.Domain { return nil }

// unregistered stands for the memory behind a local key that names none.
var unregistered = &region{closed: true}

// local returns the region behind the owner's buf, if any. e.mu is held.
func (e *endpoint) local(buf []byte, key uint32) *region {
	if key == poolKey || len(buf) == 0 {
		return nil
	}
	if r := e.regions[key]; r != nil {
		return r
	}
	return unregistered
}

// reach returns the n bytes at addr in stag if the peer has the right to them.
// e.mu is held.
func (e *endpoint) reach(stag uint32, addr, n uint64, right fabric.Access) ([]byte, *region, *fault) {
	badTag, badBounds := causeSTag, causeBounds
	if right == fabric.RemoteWrite { // which DDP checks, not RDMAP
		badTag, badBounds = causeTaggedSTag, causeTaggedBounds
	}
	r := e.regions[stag]
	if r == nil {
		return nil, nil, violation(badTag, "the peer used an unknown memory key")
	}
	if r.access&right == 0 {
		return nil, nil, violation(causeRights, "the peer used memory in a way that it was not granted")
	}
	size, offset := uint64(len(r.mem)), addr-r.addr // below r.addr, it wraps and is too large
	if offset > size || n > size-offset {
		return nil, nil, violation(badBounds, "the peer reached beyond the memory that it was granted")
	}
	return r.mem[offset : offset+n], r, nil
}

// execute applies r to the aligned word in mem and returns its old value.
func (r atomicRequest) execute(mem []byte) uint64 {
	word := (*uint64)(unsafe.Pointer(&mem[0]))
	for {
		old := atomic.LoadUint64(word)
		if next := r.apply(old); next == old || atomic.CompareAndSwapUint64(word, old, next) {
			return old
		}
	}
}
