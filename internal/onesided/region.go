package onesided

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/rdmanet/rdmanet/internal/fabric"
	"github.com/rdmanet/rdmanet/internal/pages"
)

// WithdrawTimeout is how long memory waits to fall out of use before it is
// withdrawn regardless.
const WithdrawTimeout = time.Second

var errRegionClosed = fmt.Errorf("the region is closed: %w", net.ErrClosed)

// A Region is memory that connections may register.
type Region struct {
	mem []byte

	// life is read-locked during a registration, and guards closed.
	life   sync.RWMutex
	closed bool

	mu   sync.Mutex // guards pins; no other lock is taken under it
	pins map[*pin]struct{}
}

// NewRegion returns size zeroed bytes.
func NewRegion(size int) (*Region, error) {
	if size <= 0 {
		return nil, fabric.Failure(syscall.EINVAL, fmt.Sprintf("a region of %d bytes", size))
	}
	mem, err := pages.Map(size)
	if err != nil {
		return nil, err
	}
	return &Region{mem: mem, pins: map[*pin]struct{}{}}, nil
}

// Bytes returns the memory.
func (r *Region) Bytes() []byte { return r.mem }

// Close ends every use of the region by a device, and gives back its pages.
func (r *Region) Close() error {
	r.life.Lock()
	closed := r.closed
	r.closed = true
	r.life.Unlock()
	if closed {
		return errRegionClosed
	}
	r.mu.Lock()
	pins := slices.Collect(maps.Keys(r.pins))
	r.mu.Unlock()

	errs, busy := make([]error, len(pins)), make([]bool, len(pins))
	var wg sync.WaitGroup
	for i, p := range pins {
		wg.Go(func() {
			if busy[i] = !p.withdraw(); !busy[i] {
				errs[i] = p.close()
			}
		})
	}
	wg.Wait()
	if slices.Contains(busy, true) {
		go r.discardAfter(pins)
	} else {
		pages.Discard(r.mem)
	}
	return errors.Join(errs...)
}

// discardAfter gives back the pages once every device has let go of pins. An iWARP
// card can take a minute to stop a connection to a dead host.
func (r *Region) discardAfter(pins []*pin) {
	for _, p := range pins {
		p.m.lock()
		for p.chunks > 0 {
			p.m.awaitChange(context.Background())
		}
		p.m.unlock()
		_ = p.close() // Close has reported it, or the queue pair is gone
	}
	pages.Discard(r.mem)
}

// A pin is the registration of a region, or of a part of it, on one connection.
type pin struct {
	m      *Memory
	region *Region
	reg    fabric.Registration
	close  func() error // deregisters, once; called without the connection's lock

	// The connection's lock guards these.
	export        *Export // nil if the pin serves local transfers
	chunks        int     // in flight
	dropped       bool    // no more may start
	closeWhenIdle bool    // the last chunk to complete closes the pin
}

// pin registers mem, which is part of r. It drops the lock meanwhile.
func (m *Memory) pin(r *Region, mem []byte, access fabric.Access) (*pin, error) {
	if m.err != nil {
		return nil, m.err
	}
	p := &pin{m: m, region: r}
	p.close = sync.OnceValue(p.deregister)
	m.pins[p] = struct{}{}
	var err error
	m.link.Host.Unlocked(func() {
		r.life.RLock()
		defer r.life.RUnlock()
		if r.closed {
			err = errRegionClosed
			return
		}
		if p.reg, err = m.link.Register(mem, access); err == nil {
			r.mu.Lock()
			defer r.mu.Unlock()
			r.pins[p] = struct{}{}
		}
	})
	switch {
	case err != nil:
		delete(m.pins, p)
		return nil, err
	case p.dropped:
		return nil, errRegionClosed
	case m.err != nil:
		return nil, m.err // the connection's release closes p
	}
	return p, nil
}

// withdraw takes p out of use, and reports whether it may be closed. If not, its
// connection has been aborted, and the device has yet to stop.
func (p *pin) withdraw() (idle bool) {
	m := p.m
	m.lock()
	defer m.unlock()
	p.dropped = true
	m.failJobs(errRegionClosed, func(op *Op) bool { return op.pin == p })
	if p.export != nil {
		m.revoke(p.export)
		m.changed.Wake() // Export may be waiting
	}
	m.await(WithdrawTimeout, func() bool { return p.chunks == 0 && (p.export == nil || !p.export.mayBeInUse()) })
	if p.chunks > 0 {
		// Left running, a write could carry the region's wiped pages to the peer.
		m.link.Host.Abort(fabric.Failure(syscall.ECONNABORTED, "a region was closed during a transfer that did not end"))
	}
	return m.await(WithdrawTimeout, func() bool { return p.chunks == 0 })
}

func (p *pin) deregister() error {
	err := p.reg.Close()
	p.region.mu.Lock()
	delete(p.region.pins, p)
	p.region.mu.Unlock()

	m := p.m
	m.lock()
	defer m.unlock()
	delete(m.pins, p)
	if m.local[p.region] == p {
		delete(m.local, p.region)
	}
	return err
}
