package onesided

import (
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/rdmanet/rdmanet/internal/deadline"
	"github.com/rdmanet/rdmanet/internal/os/pages"
	"github.com/rdmanet/rdmanet/internal/transport/fabric"
)

// WithdrawTimeout is how long memory waits to fall out of use before it is
// withdrawn regardless.
const WithdrawTimeout = time.Second

var (
	errRegionClosed = fmt.Errorf("the region is closed: %w", net.ErrClosed)
	errReadOnly     = fabric.Failure(syscall.EACCES, "the region's memory is mapped read-only")
)

// A Region is memory that connections may register.
type Region struct {
	// These never change.
	mem      []byte // with no spare capacity; of a DMA-BUF, only addresses
	foreign  bool   // the application or a device owns the memory
	readOnly bool
	dmaBuf   *fabric.DMABuf
	release  func() // runs once the region is closed and no device uses it

	closing sync.Once
	closed  atomic.Bool
	life    sync.RWMutex // is read-locked while a source is registered
	loans   sync.WaitGroup
	atomics atomicsGate

	mu        sync.Mutex // guards the maps; no other lock is taken under it
	pins      map[*pin]struct{}
	sources   map[*fabric.Domain]*source
	borrowers map[Borrower]struct{}
}

func newRegion(mem []byte, release func()) *Region {
	return &Region{
		mem: slices.Clip(mem), release: release,
		pins: map[*pin]struct{}{}, sources: map[*fabric.Domain]*source{}, borrowers: map[Borrower]struct{}{},
	}
}

func checkSize(size int) error {
	if size <= 0 {
		return fabric.Failure(syscall.EINVAL, fmt.Sprintf("a region of %d bytes", size))
	}
	return nil
}

// NewRegion returns size zeroed bytes.
func NewRegion(size int) (*Region, error) {
	if err := checkSize(size); err != nil {
		return nil, err
	}
	mem, err := pages.Map(size)
	if err != nil {
		return nil, err
	}
	return newRegion(mem, func() { pages.Discard(mem) }), nil
}

// RegionOf returns a region of memory that stays the caller's.
func RegionOf(mem []byte) (*Region, error) {
	writable, err := pages.Inspect(mem)
	if err != nil {
		return nil, err
	}
	r := newRegion(mem, func() {})
	r.foreign, r.readOnly = true, !writable
	return r, nil
}

// Bytes returns the memory, or nil if the CPU cannot reach it.
func (r *Region) Bytes() []byte {
	if r.IsDMABuf() {
		return nil
	}
	return r.mem
}

// IsDMABuf reports whether only a device can reach the memory.
func (r *Region) IsDMABuf() bool { return r.dmaBuf != nil }

// Slice returns n bytes at off for a work request. Those of a DMA-BUF must not be touched.
func (r *Region) Slice(off, n int) ([]byte, error) {
	if off < 0 || n < 0 || n > len(r.mem)-off {
		return nil, fabric.Failure(syscall.EINVAL, fmt.Sprintf("%d bytes at offset %d are outside the local region of %d", n, off, len(r.mem)))
	}
	return r.mem[off : off+n], nil
}

// Err returns an error once Close has been called.
func (r *Region) Err() error {
	if r.closed.Load() {
		return errRegionClosed
	}
	return nil
}

// addPin has p withdrawn and closed when r is. This method and the next two take a nil
// region for the scratch area.
func (r *Region) addPin(p *pin) error {
	if r == nil {
		return nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	err := r.Err()
	if err == nil {
		r.pins[p] = struct{}{}
	}
	return err
}

func (r *Region) removePin(p *pin) {
	if r != nil {
		r.atomics.remove(p)
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.pins, p)
	}
}

// register registers mem, which comes from Slice. The caller has a pin of r, or holds r.life.
func (r *Region) register(ep fabric.Endpoint, mem []byte, access fabric.Access) (fabric.Registration, error) {
	if r == nil || !r.IsDMABuf() {
		return ep.Register(mem, access)
	}
	off := int64(cap(r.mem) - cap(mem))
	return ep.RegisterDMABuf(fabric.DMABuf{FD: r.dmaBuf.FD, Offset: r.dmaBuf.Offset + off, Addrs: mem}, access)
}

// forReading returns what to add to the access of a registration that no device will
// write through. The kernel pins some mappings only on that condition.
func (r *Region) forReading() fabric.Access {
	if r.foreign {
		return fabric.ReadOnly
	}
	return 0 // so that one registration serves both directions
}

// Close ends every use of the region by a device, and gives back what the region owns.
func (r *Region) Close() error {
	err := errRegionClosed
	r.closing.Do(func() { err = r.close() })
	return err
}

func (r *Region) close() error {
	r.closed.Store(true)
	r.recallLoans()
	r.life.Lock() // waits for the registrations that are under way
	r.mu.Lock()
	pins, sources := slices.Collect(maps.Keys(r.pins)), slices.Collect(maps.Values(r.sources))
	r.mu.Unlock()
	r.life.Unlock()

	errs := make([]error, len(pins)+len(sources))
	done, overdue := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(done)
		var wg sync.WaitGroup
		for i, p := range pins {
			wg.Go(func() {
				p.withdraw()
				errs[i] = p.close()
			})
		}
		r.loans.Wait()
		for i, s := range sources {
			errs[len(pins)+i] = s.close()
		}
		wg.Wait()
		r.release()
	}()
	// An iWARP card can take a minute to stop a connection to a dead host. Our own
	// pages can be given back later, but the owner of others may reuse them at once.
	if !r.foreign {
		defer deadline.AfterRunning(2*WithdrawTimeout, func() { close(overdue) }).Stop()
	}
	select {
	case <-done:
		return errors.Join(errs...)
	case <-overdue:
		return nil
	}
}
